"""Arithmetic, reductions and orderings of an explanation."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from cuexplain.core.device import array_module, is_device_array, manages_device, to_host
from cuexplain.core.errors import InputError, check_count, listing
from cuexplain.data.rows import per_row
from cuexplain.explain import ordering
from cuexplain.explain.cohorts import Cohorts, split
from cuexplain.models.output import find_output

if TYPE_CHECKING:
    from cuexplain.explain.explanation import Explanation

_NO_ERRORS: dict[str, Any] = {"error_std": None, "scores": None, "completeness_error": None}
_UNSTATED_SCALE = "model output"
_Method = TypeVar("_Method", bound=Callable[..., Any])


class Deferred:
    """Steps for an explanation that is given later, as in ``order=Explanation.abs.max(0)``."""

    def __init__(self, *steps: Callable[[Any], Any]) -> None:
        self._steps = steps

    def __getattr__(self, name: str) -> Deferred:
        if name.startswith("_") or not (name == "values" or hasattr(Operations, name)):
            raise AttributeError(name)
        return Deferred(*self._steps, operator.attrgetter(name))

    def __call__(self, *arguments: Any, **keywords: Any) -> Deferred:
        return Deferred(*self._steps, operator.methodcaller("__call__", *arguments, **keywords))

    def __getitem__(self, key: Any) -> Deferred:
        return Deferred(*self._steps, operator.itemgetter(key))

    __iter__ = None  # or iterating would index for ever

    def apply(self, explanation: Explanation) -> Any:
        result = explanation
        for step in self._steps:
            result = step(result)
        return result


class _Deferrable:
    """A property that gives a :class:`Deferred` when it is read from the class."""

    def __init__(self, getter: Callable[[Any], Any]) -> None:
        self._getter, self.__doc__ = getter, getter.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return Deferred(self._getter) if instance is None else self._getter(instance)


def _deferrable(method: _Method) -> _Method:
    """A method that gives a :class:`Deferred` when it is called on the class."""

    @functools.wraps(method)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if arguments and isinstance(arguments[0], Operations):
            return method(*arguments, **keywords)
        return Deferred(lambda explanation: method(explanation, *arguments, **keywords))

    return cast(_Method, call)


def _operator(name: str, *, reflected: bool = False) -> Callable[[Any, Any], Explanation]:
    def method(self: Any, other: Any) -> Explanation:
        return _apply(name, *((other, self) if reflected else (self, other)))

    return method


class Operations:
    """The methods of ``Explanation`` that compute another from it. None changes ``data``."""

    @property
    def _whole(self) -> Explanation:
        return cast("Explanation", self)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __pow__ = _operator("power")

    def __neg__(self) -> Explanation:
        return _apply("negative", self)

    @manages_device
    def __abs__(self) -> Explanation:
        return self._whole.replaced(values=abs(self._whole.values))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(to_host(self._whole.values), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if any(isinstance(out, Operations) for out in options.get("out", ())):
            return NotImplemented
        if ufunc in (np.absolute, np.fabs) and not options:
            return abs(self)
        gives_numbers = ufunc.nout == 1 and any(types[-1] == "d" for types in ufunc.types)
        if method == "__call__" and gives_numbers and not (options or ufunc.signature):
            return _apply(ufunc, *operands)
        return getattr(ufunc, method)(*_bare(operands), **options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return function(*_bare(arguments), **{k: _bare(v) for k, v in options.items()})

    @_Deferrable
    def abs(self) -> Explanation:
        """The absolute values."""
        return abs(self)

    @_Deferrable
    def identity(self) -> Explanation:
        """This explanation."""
        return self._whole

    @_Deferrable
    def flip(self) -> Explanation:
        """Every axis in reverse order."""
        return self._whole[(slice(None, None, -1),) * len(self._whole.axes)]

    @_Deferrable
    def argsort(self) -> ordering.Positions:
        """The positions that sort the last axis upward; ``.flip`` of them sorts it downward."""
        return np.argsort(to_host(self._whole.values)).view(ordering.Positions)

    @_deferrable
    def mean(self, axis: int | None = 0) -> Explanation:
        """Take the mean over an axis.

        Parameters
        ----------
        axis : int or None, default=0
            The axis to reduce, where 0 is the rows. None reduces all axes.

        Returns
        -------
        Explanation
            The means.
        """
        return self._reduced("mean", axis)

    @_deferrable
    def sum(self, axis: int | None = 0) -> Explanation:
        """Take the sum over an axis.

        Parameters
        ----------
        axis : int or None, default=0
            The axis to reduce, where 0 is the rows. None reduces all axes.

        Returns
        -------
        Explanation
            The sums.
        """
        return self._reduced("sum", axis)

    @_deferrable
    def max(self, axis: int | None = 0) -> Explanation:
        """Take the largest value along an axis.

        Parameters
        ----------
        axis : int or None, default=0
            The axis to reduce, where 0 is the rows. None reduces all axes.

        Returns
        -------
        Explanation
            The largest values.
        """
        return self._reduced("max", axis)

    @_deferrable
    def min(self, axis: int | None = 0) -> Explanation:
        """Take the smallest value along an axis.

        Parameters
        ----------
        axis : int or None, default=0
            The axis to reduce, where 0 is the rows. None reduces all axes.

        Returns
        -------
        Explanation
            The smallest values.
        """
        return self._reduced("min", axis)

    @_deferrable
    def percentile(self, q: float, axis: int | None = None) -> Explanation:
        """Take a percentile along an axis.

        Over rows, numeric ``data`` gets its percentile too, so that the result can be a limit of
        either axis of ``plots.scatter``.

        Parameters
        ----------
        q : float
            The percentile, from 0 to 100.
        axis : int or None, optional
            The axis to reduce, where 0 is the rows. None reduces all axes.

        Returns
        -------
        Explanation
            The percentiles.
        """
        if np.ndim(q) or not 0 <= q <= 100:
            raise InputError(f"q must be one number from 0 to 100, not {q!r}.")
        e = self._whole
        result = e._reduced("percentile", axis, q)
        is_over_rows = e.axes == ("row",) if axis is None else e.axes[axis] == "row"
        if not (is_over_rows and e.fields) or any(f.levels is not None for f in e.fields):
            return result
        data = np.nanpercentile(to_host(e.encoded), q, axis=0)
        return result.replaced(encoded=e.device.put(np.asarray(data))[()], fields=e.fields)

    @manages_device
    def _reduced(self, how: str, axis: int | None, *arguments: Any) -> Explanation:
        e = self._whole

        def reduce(array: Any, along: Any) -> Any:
            return getattr(array_module(array), how)(array, *arguments, axis=along)

        gone = e.axes if axis is None else (e.axes[axis],)
        kept = [] if axis is None else [p for p in range(len(e.axes)) if p != axis % len(e.axes)]
        changes = _NO_ERRORS | {"values": reduce(e.values, axis), "_display": None}
        changes["axes"] = tuple(e.axes[position] for position in kept)
        own = [name for name in ("row", "output") if name in e.axes]
        if np.ndim(e.base_values) and (along := [p for p, n in enumerate(own) if n in gone]):
            changes["base_values"] = reduce(e.base_values, tuple(along))
        if {"row", "feature", "position"} & set(gone):
            changes |= {"encoded": None, "fields": None}
        for name in set(gone) - {"position"}:
            changes["index" if name == "row" else f"{name}_names"] = None
        return e.replaced(**changes)

    @manages_device
    def predicted(self, classes: Any = None) -> Explanation:
        """Each row's values for its own class, without an output axis.

        Parameters
        ----------
        classes : array-like, optional
            A class label for each row, such as ``model.predict(X)``. By default the class with
            the highest total.

        Returns
        -------
        Explanation

        Examples
        --------
        >>> from cuexplain import Explanation
        >>> e = Explanation([[[1.0, -1.0]], [[-2.0, 2.0]]], [0.0, 0.0], output_names=["a", "b"])
        >>> e.predicted().values.tolist(), e.predicted(["b", "b"]).values.tolist()
        ([[1.0], [2.0]], [[-1.0], [2.0]])
        """
        e = self._whole
        if e.axes[:1] + e.axes[-1:] != ("row", "output"):
            raise InputError(f"This needs rows and several outputs, but the axes are {e.axes}.")
        if classes is None:
            totals = e.values.reshape(len(e), -1, e.size("output")).sum(axis=1)
            totals = totals if e.base_values is None else totals + e.base_values
            return e._own_outputs(totals.argmax(axis=1), "predicted")
        labels = per_row(classes, len(e), "classes").tolist()
        place = {label: find_output(e.output_labels, label) for label in set(labels)}
        return e._own_outputs(np.array([place[label] for label in labels], np.intp), "own")

    def _own_outputs(self, positions: Any, which: str) -> Explanation:
        e = self._whole
        key = (np.arange(len(e)), ..., positions)
        arrays = {name: vars(e)[name] for name in ("values", "base_values", *_NO_ERRORS)}
        return e.replaced(
            **{name: array[key] for name, array in arrays.items() if array is not None},
            axes=e.axes[:-1],
            output_names=None,
            classes=None,
            scale=f"{e.scale} of the row's {which} class",
        )

    def sample(self, max_samples: int, replace: bool = False, random_state: int = 0) -> Explanation:
        """Draw random entries of the first axis: the same ones that shap would draw.

        Parameters
        ----------
        max_samples : int
            The most entries to draw.
        replace : bool, default=False
            Whether an entry may be drawn more than once.
        random_state : int, default=0
            The seed.

        Returns
        -------
        Explanation
            The entries that were drawn.
        """
        count = len(self._whole)
        size = min(check_count("max_samples", max_samples), count)
        return self._whole[np.random.RandomState(random_state).choice(count, size, replace)]

    @_deferrable
    def hclust(self, metric: str = "sqeuclidean", axis: int = 0) -> ordering.Positions:
        """Find an order that puts similar rows, or similar features, next to each other.

        Parameters
        ----------
        metric : str, default="sqeuclidean"
            One of SciPy's distances.
        axis : int, default=0
            0 orders the rows, and 1 the features.

        Returns
        -------
        numpy.ndarray
            The positions in that order, as for ``plots.heatmap(instance_order=)``.
        """
        values = to_host(self._whole.values)
        if values.ndim != 2:
            raise InputError(
                f"hclust needs rows and features, not {self._whole.axes}. Try e[..., 1]."
            )
        return ordering.clustered(values.T if axis else values, metric).view(ordering.Positions)

    def cohorts(self, cohorts: Any) -> Cohorts:
        """Split the rows into groups, which ``plots.bar`` draws side by side.

        Parameters
        ----------
        cohorts : int or array-like
            A label for each row, or the most groups to find by splitting on the features' values
            where the contributions differ most.

        Returns
        -------
        Cohorts
            A dict of explanations by label, with ``abs``, ``mean`` and so on for all at once.

        Examples
        --------
        >>> from cuexplain import Explanation
        >>> e = Explanation([[1.0], [3.0], [-8.0]], data=[[20], [30], [60]], feature_names=["age"])
        >>> {name: part.values.tolist() for name, part in e.cohorts(2).abs.mean(0).items()}
        {'age < 45': [2.0], 'age >= 45': [8.0]}
        """
        return split(self._whole, cohorts)


def _bare(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return type(value)(map(_bare, value))
    return np.asarray(value) if isinstance(value, Operations) else value


@manages_device
def _apply(function: str | np.ufunc, *operands: Any) -> Explanation:
    """A NumPy function of the values, and of the base values where the operands have any."""
    e = max((o._whole for o in operands if isinstance(o, Operations)), key=lambda o: len(o.axes))
    name = function if isinstance(function, str) else function.__name__
    if isinstance(function, str) or e.device.is_gpu:
        function = getattr(e.device.xp, name)
    assert not isinstance(function, str)
    values, bases = zip(*(_operand(operand, e) for operand in operands), strict=True)
    changes: dict[str, Any] = _NO_ERRORS | {"values": function(*values), "base_values": None}
    if changes["values"].shape != e.values.shape:
        raise InputError(f"The operand must fit values of shape {e.shape}, not enlarge them.")
    is_linear = name in ("add", "subtract", "multiply", "divide", "negative")
    if is_linear and all(base is not None for base in bases):
        changes["base_values"] = function(*bases)
    is_alone = sum(isinstance(operand, Operations) for operand in operands) == 1
    is_scaled = name in ("multiply", "negative") or (name == "divide" and operands[0] is e)
    if is_alone and is_scaled and e.error_std is not None:
        factors = (e.error_std if o is e else v for o, v in zip(operands, values, strict=True))
        changes["error_std"] = abs(function(*factors))
    if not is_linear:
        changes["scale"] = f"{name} of {e.scale}"
    return e.replaced(**changes)


def _operand(operand: Any, like: Explanation) -> tuple[Any, Any]:
    """Its parts for ``like``'s values and base values; None if it has none for the latter."""
    put = like.device.put
    if isinstance(operand, Operations):
        other = _matched(operand._whole, like)
        base = other.base_values
        return put(other.values), None if base is None else put(base)
    if isinstance(operand, (int, float, np.number)):
        return operand, operand
    array = put(operand if is_device_array(operand) else np.asarray(operand))
    shape = (1,) * (len(like.axes) - array.ndim) + array.shape
    sizes = list(zip(like.axes, shape, like.shape, strict=False))
    if len(shape) > len(like.axes) or any(n not in (1, own) for _, n, own in sizes):
        raise InputError(f"An operand of shape {array.shape} does not fit values of {like.shape}.")
    own = [n for axis, n, _ in sizes if axis in ("row", "output")]
    return array, array.reshape(own) if np.prod(own) == array.size else None


def _matched(other: Explanation, like: Explanation) -> Explanation:
    """``other`` with its features and outputs in ``like``'s order."""
    if len({other.scale, like.scale} - {_UNSTATED_SCALE}) > 1:
        raise InputError(
            f"One explanation is in {like.scale!r} and the other in {other.scale!r}. "
            "Explain both on one scale, or compute with .values."
        )
    start = len(like.axes) - len(other.axes)
    if (other.axes, other.shape) != (like.axes[start:], like.shape[start:]):
        raise InputError(
            f"An explanation of {other.axes} {other.shape} does not fit one of "
            f"{like.axes} {like.shape}."
        )
    for position, axis in enumerate(other.axes):
        own, wanted = (getattr(e, f"{axis}_names", None) for e in (other, like))
        if own is None or wanted is None or own == wanted:
            continue
        if missing := [name for name in wanted if name not in own]:
            raise InputError(f"Only one of the explanations has the {axis} {listing(missing)}.")
        other = other[(slice(None),) * position + ([own.index(name) for name in wanted],)]
    return other
