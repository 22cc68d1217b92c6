"""OpenCode's sessions, in its database, in the files of earlier versions, or from `opencode export`."""

from capybara_collector.receivers.files.formats.opencode.database import OpenCodeDatabase
from capybara_collector.receivers.files.formats.opencode.storage import OpenCodeFiles

FORMATS = [OpenCodeDatabase, OpenCodeFiles]
