"""The declaration of a re-ranking method, and a method with checked parameters."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from ctxexp.errors import InputError, ParameterError, format_exception, format_parameter
from ctxexp.parameters import Range, WithinDepth, check_parameters, find_markers, get_parameters
from ctxexp.pipeline.arrays import DATA_ARGUMENTS, rerank_arrays
from ctxexp.pipeline.reordering import MIN_ITEM_COUNT, run_reordered, should_reorder
from ctxexp.pipeline.steps import ProblemSize
from ctxexp.rerank.docstrings import build_docstring, build_signature
from ctxexp.rerank.results import check_result, convert_result
from ctxexp.space import Ranking
from ctxexp.utils.filesystem import hash_file, hash_json

Needs = Literal["lists", "distances", "vectors"]


@dataclass(frozen=True)
class Udlf:
    """The same method in UDLF."""

    name: str
    keys: Mapping[str, str]
    """Maps each parameter's name to the NAME in PARAM_<METHOD>_<NAME>."""


@dataclass(frozen=True, repr=False)
class Method:
    """The result of `@method`. Calling it is the Python interface, and the pipeline calls `configure`."""

    function: Callable[..., Any]
    needs: Needs = "lists"
    """`lists`: it reads nothing else. `distances`: it reads the space, in which ranks can replace distances.
    `vectors`: it is rejected without them."""
    prefers_vectors: bool = False
    """It reads vectors if there are any, so a dataset's default projection is skipped."""
    fuses: bool = False
    """The function takes a sequence of rankings."""
    independent: bool = False
    """By default it ranks each separate query alone, and so can take a ranking with `queries`."""
    joint_parameter: str | None = None
    """The boolean parameter with which an independent method ranks separate queries with the gallery."""
    fit: Callable[..., Any] | None = None
    """Maps the gallery's `Ranking` and the parameters to a model of `ctxexp.rerank.models`, for `Index`."""
    fit_depth: Callable[..., int] | None = None
    """Maps the depth and the parameters to the length of the gallery's lists that `fit` reads, if less."""
    renumber: Literal["always", "unfused", "never"] = "always"
    """When a built-in method gets a large collection in locality order. It then returns no new vectors."""
    max_query_count: int | None = None
    """The limit of a method whose time for each query grows with the collection."""
    memory: Callable[..., float] | None = None
    """Maps a `ProblemSize` and the parameters to the peak bytes that the function allocates."""
    embed: Callable[..., Any] | None = None
    """A variant of `function` whose result also has `embeddings` and `components`."""
    udlf: Udlf | None = None
    title: str | None = None
    """The name in tables, if it is not the function's name in capitals."""
    presets: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """A dataset's defaults, which replace those of the function."""

    def __post_init__(self) -> None:
        vars(self).update(
            __doc__=build_docstring(self.function, self.needs == "vectors"),
            __signature__=build_signature(self.function),
            __module__=self.function.__module__,
            __name__=self.function.__name__,
            __qualname__=self.function.__qualname__,
        )

    def __repr__(self) -> str:
        return f"<method {self.name}>"

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle by name, as a function is, if the decorator has replaced the function in its module."""
        if getattr(sys.modules.get(self.function.__module__), self.name, None) is self:
            return self.name
        return super().__reduce_ex__(protocol)

    def __call__(self, lists: Any = None, **arguments: Any) -> Any:
        data = {name: arguments.pop(name) for name in DATA_ARGUMENTS if name in arguments}
        return rerank_arrays([(self, arguments)], lists=lists, **data)

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def label(self) -> str:
        return self.title or self.name.upper()

    @property
    def is_built_in(self) -> bool:
        return self.function.__module__.startswith("ctxexp.")

    def hash_source(self) -> str:
        """Return a hash of the method's module or package, so that a sweep reruns after an edit."""
        path = Path(inspect.getfile(self.function))
        paths = sorted(path.parent.glob("*.py")) if path.stem == "__init__" else [path]
        return hash_json([hash_file(path) for path in paths])

    def configure(
        self,
        values: Mapping[str, Any],
        depth: int,
        input_count: int = 1,
        has_vectors: bool = True,
        group: str = "rerank",
    ) -> Step:
        """Check the parameter `values` for lists of `depth`. A default that is too large is capped.

        `group` is the config group that errors name.
        """
        if input_count > 1 and not self.fuses:
            raise InputError(
                f"{format_parameter(group, self.name)} takes one input, not {input_count}; "
                "fuse with cprr, rrf or auto"
            )
        if self.needs == "vectors" and not has_vectors:
            raise InputError(
                f"{format_parameter(group, self.name)} needs vectors, and this input has none; "
                "give embeddings, or choose a method that works on lists, such as cprr"
            )
        explicit = {name: value for name, value in values.items() if value is not None}
        parameters, warnings = check_parameters(self.function, {**self.presets, **explicit}, group), []
        for name, parameter in get_parameters(self.function).items():
            for marker in find_markers(parameter.annotation, WithinDepth):
                key, value, max_value = f"{group}.{name}", parameters[name], depth - marker.spare
                if value is None or value <= max_value:
                    continue
                min_value = max((limit.low for limit in find_markers(parameter.annotation, Range)), default=1)
                if name in explicit or max_value < min_value:
                    raise ParameterError(
                        f"{format_parameter(key, value)} needs lists of {value + marker.spare}, but they "
                        f"have {depth} items; lower it, or raise {format_parameter('ranking.depth')} if "
                        "there are enough items",
                        format_parameter(key),
                        value,
                        f"at most {max_value}",
                    )
                warnings.append(
                    f"{format_parameter(key)} is capped from {value} to {max_value}: "
                    f"the lists have {depth} items."
                )
                parameters[name] = max_value
        return Step(self, parameters, warnings)

    def check_size(self, gallery_size: int, query_count: int, group: str = "rerank") -> None:
        """Raise InputError if the input is past `max_query_count`."""
        total = query_count if query_count and self.independent else gallery_size + query_count
        if (limit := self.max_query_count) and total > limit:
            raise InputError(
                f"{format_parameter(group, self.name)} takes up to {limit:,} queries, not "
                f"{total:,}, since its time grows faster than their number; choose auto or cprr"
            )


@dataclass(frozen=True)
class Step:
    """A method with all its parameters, checked."""

    method: Method
    parameters: Mapping[str, Any]
    warnings: Sequence[str] = ()
    exports_embeddings: bool = False
    """Whether to run `method.embed`."""

    @property
    def label(self) -> str:
        return self.method.label

    @property
    def independent(self) -> bool:
        is_joint = self.method.joint_parameter and self.parameters[self.method.joint_parameter]
        return self.method.independent and not is_joint

    @property
    def is_identity(self) -> bool:
        return self.method.is_built_in and self.method.name == "none"

    def estimate_memory(self, size: ProblemSize) -> float:
        """Return the peak bytes of `run`. Without a declaration, that is five arrays of the lists' size."""
        list_bytes = 4 * size.item_count * size.depth
        peak = self.method.memory(size, **self.parameters) if self.method.memory else 5 * list_bytes
        if self._may_reorder(size.input_count) and size.item_count > MIN_ITEM_COUNT:
            vector_bytes = 4 * size.item_count * size.dimension_count if self._needs_space else 0
            peak += size.input_count * (list_bytes + vector_bytes)
        return peak

    def run(self, inputs: Sequence[Ranking]) -> Ranking:
        """Return the new ranking, with the method's new vectors or else those of the first input."""
        method, first = self.method, inputs[0]
        function = method.embed if self.exports_embeddings and method.embed else method.function

        def run_function(rankings: Sequence[Ranking]) -> Ranking:
            result = function(rankings if method.fuses else rankings[0], **self.parameters)
            return convert_result(result, rankings[0].space.vectors)

        if not method.is_built_in:
            result = check_result(run_function(inputs), first, method.name)
        elif self._may_reorder(len(inputs)) and should_reorder(inputs):
            result = run_reordered(run_function, inputs, self._needs_space)
        else:
            result = run_function(inputs)
        return replace(result, queries=first.queries, joint_query_count=first.joint_query_count)

    @property
    def _needs_space(self) -> bool:
        return self.method.needs != "lists" or self.method.prefers_vectors

    def _may_reorder(self, input_count: int) -> bool:
        renumber = self.method.renumber
        return self.method.is_built_in and (
            renumber == "always" or (renumber == "unfused" and input_count == 1)
        )


def method(**declarations: Any) -> Callable[[Callable[..., Any]], Method]:
    """Return a decorator that declares a method. The keywords are the fields of `Method`.

    The function takes a `Ranking`, which it must not change, and keyword-only parameters with annotations
    from `ctxexp.parameters`. It returns int32 lists of the same shape, `ScoredLists`, or a `Ranking` that
    passes new vectors to the next step.
    """
    return partial(Method, **declarations)


def import_method(path: object, group: str) -> Method:
    """Return the method at the dotted `path`. A plain function is a method that needs lists."""
    module_name, _, name = str(path).rpartition(".")
    try:
        function = getattr(import_module(module_name), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{group}.method={path} cannot be imported ({format_exception(error)}); "
            "give package.module.function, and install the package or put it on PYTHONPATH"
        ) from error
    return function if isinstance(function, Method) else Method(function)
