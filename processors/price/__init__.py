from .processor import Price

__all__ = ["Price"]
