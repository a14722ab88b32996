"""Pixels to text with PP-OCR's models, on any device."""

from samepix.errors import DeviceError

try:
    from samepix.ocr.reader import Line, Reader
except ModuleNotFoundError as error:
    raise DeviceError(f"OCR needs {error.name}", hint="pip install 'samepix[ocr]'") from error

__all__ = ["Line", "Reader"]
