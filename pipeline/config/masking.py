"""What of a configuration is never printed."""

import re

from capybara_collector.pipeline.config.document import KeyPath

MASK = "[REDACTED]"

_SECRET_NAME = r"(?:password|passwd|secret|token|key|sig|signature|authorization|credentials?)"
_SECRET_KEY = re.compile(rf"(?:.*[_-])?(?:(?!key){_SECRET_NAME}|(?:api|access|private|secret)[_-]?key)", re.IGNORECASE)
_USER_INFO = re.compile(r"(?<=://)([^\s:/@]*:)?[^\s/]*@|(?<=://)([^\s:/@]*:)(?!\d+/)\S*@")
_PARAMETER = re.compile(rf"({_SECRET_NAME}=)[^&\s]+", re.IGNORECASE)


def is_secret_key(place: KeyPath) -> bool:
    """Header values, and keys named like a credential, whatever type their component gave them."""
    return "headers" in place[:-1] or any(_SECRET_KEY.fullmatch(str(step)) for step in place[-1:])


def mask_url(text: str) -> str:
    """Without the credentials in URLs. Brackets would not parse there, so the mask has none."""
    if "://" not in text:
        return text
    return _PARAMETER.sub(r"\1REDACTED", _USER_INFO.sub(r"\1\2REDACTED@", text))
