"""A handler for XLA's foreign function interface, made with ctypes so that nothing is compiled.

The structs are those of `xla/ffi/api/c_api.h`, each as far as it is used. Within a major version XLA only adds to
their ends.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint32, c_void_p, sizeof
from typing import Any

from ..device import HOST, DeviceError

MAJOR_VERSION = 0
METADATA_EXTENSION, COMMAND_BUFFER_COMPATIBLE, INVALID_ARGUMENT, INTERNAL = 1, 1, 3, 13

# Takes a call's one attribute, the addresses of its operands and of its results, their place, and the stream.
Run = Callable[[bytes, list[int], list[int], int, int], None]


def _struct(name: str, **fields: Any) -> Any:
    return type(name, (ctypes.Structure,), {"_fields_": list(fields.items())})


def _function(arguments: Any) -> Any:
    """XLA's functions return at once, so they are called with the interpreter's lock held."""
    return ctypes.PYFUNCTYPE(c_void_p, POINTER(arguments))


def _unused(first: int, count: int) -> dict[str, Any]:
    return {f"_{first}": c_void_p * count}


_HEAD = dict(struct_size=c_size_t, extension_start=c_void_p)
Version = _struct("Api_Version", **_HEAD, major_version=c_int, minor_version=c_int)
Metadata = _struct("Metadata", struct_size=c_size_t, api_version=Version, traits=c_uint32)
Extension = _struct("Metadata_Extension", _size=c_size_t, _type=c_int, _next=c_void_p, metadata=POINTER(Metadata))
NewError = _struct("Error_Create_Args", **_HEAD, message=c_char_p, errc=c_int)
StreamQuery = _struct("Stream_Get_Args", **_HEAD, ctx=c_void_p, stream=c_size_t)
OrdinalQuery = _struct("DeviceOrdinal_Get_Args", **_HEAD, ctx=c_void_p, device_ordinal=c_int32)
Api = _struct(
    "Api",
    **_HEAD,
    api_version=Version,
    internal_api=c_void_p,
    XLA_FFI_Error_Create=_function(NewError),
    **_unused(1, 3),
    XLA_FFI_Stream_Get=_function(StreamQuery),
    **_unused(5, 12),
    XLA_FFI_DeviceOrdinal_Get=_function(OrdinalQuery),
)
Buffer = _struct("Buffer", **_HEAD, dtype=c_int, data=c_size_t)
Text = _struct("ByteSpan", ptr=c_void_p, len=c_size_t)
Operands = _struct("Args", **_HEAD, size=c_int64, types=c_void_p, args=POINTER(POINTER(Buffer)))
Results = _struct("Rets", **_HEAD, size=c_int64, types=c_void_p, rets=POINTER(POINTER(Buffer)))
Attributes = _struct("Attrs", **_HEAD, size=c_int64, types=c_void_p, names=c_void_p, attrs=POINTER(POINTER(Text)))
Frame = _struct(
    "CallFrame", **_HEAD, api=POINTER(Api), ctx=c_void_p, stage=c_int, args=Operands, rets=Results, attrs=Attributes
)


class Handler:
    """XLA calls `pointer` from its own threads, for as long as the process lasts.

    The work of one that `is_replayable` may be captured in a command buffer, and then repeated without it.
    """

    def __init__(self, run: Run, is_on_gpu: bool, is_replayable: bool) -> None:
        self.run, self._is_on_gpu, self._is_replayable = run, is_on_gpu, is_replayable
        self.pointer = ctypes.CFUNCTYPE(c_void_p, c_void_p)(self._handle)

    def _handle(self, address: int) -> int | None:
        """It returns XLA's error, if any. ctypes would only print an exception, and return rubbish."""
        frame = Frame.from_address(address)
        api = frame.api[0]
        try:
            if frame.extension_start and (asked := Extension.from_address(frame.extension_start))._type == (
                METADATA_EXTENSION
            ):
                self._describe(asked.metadata[0], api)
            else:
                self._execute(frame, api)
        except BaseException as error:
            message = "\n".join([str(error) or repr(error), *getattr(error, "__notes__", ())])
            code = INVALID_ARGUMENT if isinstance(error, TypeError | ValueError) else INTERNAL
            made: int = api.XLA_FFI_Error_Create(
                NewError(sizeof(NewError), None, message.encode(errors="replace"), code)
            )
            return made
        return None

    def _describe(self, metadata: Any, api: Any) -> None:
        """XLA refuses a minor version that is later than its own or a year older, and all of them suit us."""
        version = api.api_version
        if version.major_version != MAJOR_VERSION or api.struct_size < sizeof(Api):
            raise DeviceError(f"this package cannot use XLA's FFI {version.major_version}.{version.minor_version}")
        metadata.api_version = Version(sizeof(Version), None, MAJOR_VERSION, version.minor_version)
        metadata.traits = COMMAND_BUFFER_COMPATIBLE * self._is_replayable

    def _execute(self, frame: Any, api: Any) -> None:
        place, stream = HOST, 0
        if self._is_on_gpu:
            place = _answer(api.XLA_FFI_DeviceOrdinal_Get, OrdinalQuery, frame).device_ordinal
            stream = _answer(api.XLA_FFI_Stream_Get, StreamQuery, frame).stream
        operands, results, text = frame.args, frame.rets, frame.attrs.attrs[0][0]
        self.run(
            ctypes.string_at(text.ptr, text.len),
            [buffer[0].data for buffer in operands.args[: operands.size]] if operands.size else [],
            [buffer[0].data for buffer in results.rets[: results.size]],
            place,
            stream,
        )


def _answer(function: Any, query_type: Any, frame: Any) -> Any:
    if function(byref(query := query_type(sizeof(query_type), None, frame.ctx))):
        raise DeviceError(f"XLA refused {query_type.__name__.removesuffix('_Args')}")
    return query
