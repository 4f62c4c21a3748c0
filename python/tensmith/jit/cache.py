"""The translations of every function, under one kind of settings."""

from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import Any

from tensmith import _core
from tensmith.jit import policy, store
from tensmith.jit.by_code import ByCode
from tensmith.jit.driver import Driver
from tensmith.jit.exits import Observer


class Cache:
    def __init__(
        self, settings: Callable[[], policy.Settings], observer: Observer | None = None
    ) -> None:
        self.settings, self.observer = settings, observer
        self.translate_count = 0
        self._drivers = ByCode(self._make_driver)

    def _make_driver(self, code: CodeType) -> Driver:
        return Driver(store.Store(self, code.co_filename))

    def wrap(self, function: FunctionType) -> _core.Jitted:
        return _core.Jitted(function, self._locate)

    def _locate(self, function: FunctionType) -> tuple[object, ...]:
        """The `site` of extension/jitted.c."""
        code = function.__code__
        driver = self._drivers[code]
        return code, code.co_varnames, driver.store.entry.translations, driver.finish

    def adopt(self, home: str, callee: Any) -> Any:
        """`callee`, called from the file `home`, changed so that its frame is translated too."""
        kind = type(callee)
        if kind is _core.Jitted:
            return self.wrap(callee._function)
        if kind is MethodType:
            return MethodType(self.adopt(home, callee.__func__), callee.__self__)
        if kind is FunctionType:
            author = policy.author_of(callee.__code__, home)
            is_followed = author is policy.Author.USER or author is policy.Author.LAYERS
            is_followed |= author is policy.Author.HELPER and "__wrapped__" in vars(callee)
            return self.wrap(callee) if is_followed else callee
        method = next((vars(x)["__call__"] for x in kind.__mro__ if "__call__" in vars(x)), None)
        is_python = type(method) is FunctionType or type(method) is _core.Jitted
        return MethodType(self.adopt(home, method), callee) if is_python else callee

    def clear(self) -> None:
        with store.lock:
            for driver in self._drivers.values():
                driver.store.clear()
            self.translate_count = 0
