"""Text recognition with PP-OCR's models, on any device."""

from samepix.errors import DeviceError, install_hint

try:
    from samepix.ocr.reader import Line, Reader
except ModuleNotFoundError as error:
    raise DeviceError(f"OCR needs {error.name}", hint=install_hint("ocr")) from error

__all__ = ["Line", "Reader"]
