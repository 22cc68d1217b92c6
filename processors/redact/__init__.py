from .processor import Redact

__all__ = ["Redact"]
