"""Makes a function a method of Tensor, although the function's module needs Tensor first."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Forward(Generic[Arguments, Result]):
    """At its first use it puts the function in its own place, so calls cost nothing extra."""

    def __init__(self, find: Callable[[], Callable[Concatenate[Any, Arguments], Result]]) -> None:
        self.find = find

    def __set_name__(self, owner: type, name: str) -> None:
        self.owner, self.name = owner, name

    def __get__(self, instance: Any, owner: Any = None) -> Callable[Arguments, Result]:
        function: Any = self.find()
        setattr(self.owner, self.name, function)
        return function.__get__(instance, owner)  # type: ignore[no-any-return]
