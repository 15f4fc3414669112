"""Holding a real backward against the slope of its forward, and telling a fault from rounding and from intent."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from faultlab.evidence.findings import Frame
from faultlab.instruments.gradients import Undecided, layouts, lines, steps
from faultlab.instruments.gradients.calls import INCOMING, Call, Pass, Rerun, Reruns, Variant
from faultlab.instruments.gradients.copies import Copy, address, is_real, leaves
from faultlab.instruments.gradients.describe import Fault
from faultlab.instruments.gradients.layouts import distance, jiggle, rounding, size
from faultlab.instruments.gradients.sandbox import Failed
from faultlab.instruments.gradients.slopes import FLOOR, Line, Outcome, Slope, norm, wide
from faultlab.instruments.gradients.stops import Stops

KIND = "wrong_gradient"
_ESTIMATOR = re.compile(
    r"(?i:straight.?through|surrogate)|(?<![A-Z])STE(?![A-Z]{2}|[A-Z]$)|Ste(?![a-z])|(\b|_)ste(\b|_)"
)
_ADVANTAGES = re.compile(r"(?i)(^|_)adv(s|antages?)?($|_)")
_PENALTY = re.compile(r"(?i)penal|regulari[sz]|weight_decay|(^|_)(reg|aux|l1|l2)($|_)")
_QUANTISED = 0.3  # the error that quantising an operand may make
_WHY = {
    Outcome.FLAT: "the forward is flat here, so the backward is taken for an estimator",
    Outcome.UNSTEADY: "the forward has no steady slope here, for its rounding, kinks or steps",
}


class Judgement:
    """After `make`, each input that needs a gradient is in `right` or `undecided`, unless there is a `fault`."""

    def __init__(self, call: Call, real: Pass) -> None:
        self.right: list[int] = []
        self.undecided: dict[int, str] = {}
        self.fault: Fault | None = None
        self._call, self._real, self._name = call, real, call.function.name
        self._used = [at for at, one in enumerate(real.incoming) if one and is_real(one.values) and one.values.any()]
        self._variant = Variant()

    @cached_property
    def _reruns(self) -> Reruns:
        return Reruns(self._call)

    def make(self) -> None:
        call = self._call
        wanted = [at for at, one in enumerate(call.args) if isinstance(one, Copy) and one.requires_grad]
        for at in wanted:
            if why := self._reason_to_leave(at):
                self.undecided[at] = why
        wanted = [at for at in wanted if at not in self.undecided and call.args[at].values.numel()]
        if not wanted:
            return
        try:
            suspects = self._suspects(wanted)
        except Failed as why:
            suspects = {}
            self.undecided |= {at: str(why) for at in wanted if at not in self.right}
        if len(self.right) < len(wanted):
            self.fault = self._layout_fault()
        for at, (line, slope) in suspects.items():
            try:
                self.fault = self.fault or self._explain(at, line, slope, list(suspects))
            except Undecided as why:
                self.undecided[at] = str(why)

    def _reason_to_leave(self, at: int) -> str | None:
        given, gradient = self._call.args[at].values, self._real.gradients[at]
        incoming = [one.values for one in leaves(self._real.incoming, Copy)]
        if not is_real(given) or any(one.is_complex() for one in incoming):
            return "complex and 8-bit numbers are not checked"
        if gradient is None:
            return "the backward gives it none, which is taken to be meant"
        if not self._used:
            return "the incoming gradient was 0"
        finite = all(one.isfinite().all() for one in (gradient.values, *filter(is_real, incoming)))
        return None if finite else "a gradient held NaN or Inf"

    def _gradient(self, at: int, values: Tensor | None = None) -> Tensor:
        """The real one, or a rerun's, as autograd would pass it on."""
        given = self._call.args[at]
        values = self._real.gradients[at].values if values is None else values
        return wide(values.to(given.device)).sum_to_size(given.values.shape)

    def _flat(self, tensors: Any) -> Tensor:
        device = self._real.incoming[self._used[0]].device
        return torch.cat([wide(tensors[at].detach().to(device)).flatten() for at in self._used])

    @cached_property
    def _weights(self) -> Tensor:
        return self._flat([one and one.values for one in self._real.incoming])

    def _outputs(self, results: Any) -> Tensor:
        if any(results[at].shape != self._call.outputs[at].values.shape for at in self._used):
            raise Failed("the shape of its result depends on the values")
        return torch.where(self._weights != 0, self._flat(results), 0)

    def _forward(self, at: int, x: Tensor) -> Tensor:
        def change(copy: Copy, tensor: Tensor) -> None:
            if copy is self._call.args[at]:
                tensor.copy_(x)

        return self._outputs(self._reruns.forward(self._variant._replace(change=change)).results)

    @cached_property
    def _got(self) -> Tensor:
        return self._outputs([one.values if isinstance(one, Copy) else None for one in self._call.outputs])

    @cached_property
    def _rounding(self) -> float:
        """Of the narrowest dtype that the real call used."""
        dtypes = [
            one.values.dtype for one in leaves((self._call.args, self._call.outputs), Copy) if is_real(one.values)
        ]
        return max(map(rounding, [*dtypes, *self._call.ambience.autocast.values()]))

    def _start(self, variant: Variant) -> tuple[Tensor, float]:
        """Take this variant for the slopes, if it gives what the program got. Gives its outputs and their rounding."""
        results = self._reruns.forward(variant).results
        outputs = self._outputs(results)
        if not self._got.isfinite().all():
            raise Failed("its result held NaN or Inf")
        if distance(outputs, self._got) > (0.01 + 16 * self._rounding) * size(self._got):
            raise Failed("the forward gives another result when it is run again")
        self._variant = variant
        return outputs, max(rounding(results[at].dtype) for at in self._used)

    def _suspects(self, wanted: list[int]) -> dict[int, tuple[Line, Slope]]:
        """In float32, or in the dtypes given if it takes no other. Then in float64 for what is still unclear."""
        try:
            start = self._start(Variant(torch.float32 if self._rounding > 1e-6 else None))
        except Failed:
            start = self._start(Variant())
        suspects = self._along_each(wanted, *start)
        unclear = [at for at in wanted if self.undecided.get(at) == _WHY[Outcome.UNSTEADY]]
        if unclear and not suspects and not self._reruns.sandbox.has_compiled_kernels and self._rounding > 1e-12:
            try:
                suspects = self._along_each(unclear, *self._start(Variant(torch.float64)))
            except Failed:
                return {}
        return suspects

    def _along_each(self, wanted: list[int], outputs: Tensor, precision: float) -> dict[int, tuple[Line, Slope]]:
        suspects = {}
        for at in wanted:
            x = self._call.args[at].tensor(self._variant.widest)
            line = Line(partial(self._forward, at), x, outputs, self._weights, precision)
            try:
                outcome, slope = line.judge(self._gradient(at), self._floor(at))
            except Failed as why:
                self.undecided[at] = str(why)
                continue
            self.undecided.pop(at, None)
            if slope:
                suspects[at] = line, slope
            elif outcome is Outcome.AGREES:
                self.right.append(at)
            else:
                self.undecided[at] = _WHY[outcome]
        return suspects

    def _floor(self, at: int) -> float:
        return FLOOR + 2 * max(rounding(one[at].values.dtype) for one in (self._call.args, self._real.gradients))

    def _backward(self, variant: Variant) -> Rerun:
        return self._reruns.backward(self._real, variant)

    def _layout_fault(self) -> Fault | None:
        call, real = self._call, self._real
        named = [(INCOMING, one) for one in leaves(real.incoming, Copy)] + call.named_arguments()
        if all(copy.is_contiguous for _, copy in named) or call.is_random or real.is_random:
            return None
        words = f"The backward of {self._name}"
        subject = layouts.Subject(words, KIND, named, self._backward, self._reruns.sandbox)
        try:
            return layouts.fault(subject, [one.values for one in leaves(real.gradients, Copy)])
        except Undecided:  # the slope may still tell
            return None

    def _explain(self, at: int, line: Line, slope: Slope, suspects: list[int]) -> Fault | None:
        """Raises Undecided where rounding or intent could account for the disagreement."""
        self._allow_for_intent(at, line, slope)
        got, variant = self._gradient(at), self._variant

        def again(variant: Variant) -> Tensor:
            return self._gradient(at, self._backward(variant).results[at])

        clean = again(variant)
        ahead, behind = (again(variant._replace(change=jiggle(sign * self._jiggle))) - clean for sign in (1, -1))
        wobble = ahead + behind
        fits = partial(slope.fits, floor=self._floor(at), slack=3 * norm(wobble * slope.step))
        if fits(got) or not wobble.isfinite().all():
            raise Undecided("the backward's own rounding or kinks are as large as its distance from the slope")
        error = abs(slope.error(got))
        name = self._call.function.argument_name(at)
        summary = (
            f"The backward of {self._name} gives {name} a gradient that is off by {error:.0%}: for a small step in "
            f"{name} it predicts a change of {slope.claimed(got):.3g}, and the forward changes by {slope.measured:.3g}."
        )
        details = {"claimed": slope.claimed(got), "measured": slope.measured, "uncertainty": slope.noise}
        alike = [other for other in suspects if self._call.args[other].values.shape == got.shape and other != at]
        if fits(clean):
            cause, blame, hint = self._not_repeated(at, got, clean, error)
        elif swapped := [other for other in alike if slope.fits(self._gradient(other), self._floor(at))]:
            hint = f"The gradient that it gives {self._call.function.argument_name(swapped[0])} would fit."
            cause, blame = "order", lines.Blame()
        else:
            self._allow_for_approximation(at, error, fits)
            self._allow_for_penalty(at, fits)
            cause, blame, hint = self._wrong_formula(at, slope, clean, again, suspects)
        return Fault(KIND, cause, summary, blame, name, details, hint)

    @property
    def _jiggle(self) -> float:
        return 2.0**-9 if self._variant.widest else max(2.0**-9, 2 * self._rounding)

    def _allow_for_intent(self, at: int, line: Line, slope: Slope) -> None:
        function, got = self._call.function, self._gradient(at)
        if _ESTIMATOR.search(f"{function.name} {function.documentation}"):
            raise Undecided("it calls itself an estimator")
        if self._real.is_random and not self._call.is_random:
            raise Undecided("its backward is random")
        if line.leaves_its_domain:
            raise Undecided("it takes normalised values, and only in a half type, where no step keeps them so")
        incoming = [one.values for one in leaves(self._real.incoming, Copy) if one.values.shape == got.shape]
        passes_on = got.any() and any(((got == one.to(got)) | (got == 0)).all() for one in incoming)
        has_flats = slope.still > 0.002 + 2 * (slope.step == 0).float().mean().item()
        is_curved = slope.bend > 1e-4 + 4 * slope.noise / slope.size(got)
        with self._reruns.sandbox.tracing() as seen:
            given = self._reruns.forward(self._variant).given[at]
        if passes_on and (has_flats or is_curved or self._call.is_random or steps.clamps(seen, address(given))):
            raise Undecided("the backward passes the gradient straight through, which is taken to be meant")
        if steps.rounds(seen, address(given)) or line.jumps():
            raise Undecided("the forward moves in steps, so the backward is taken for an estimator")

    def _allow_for_approximation(self, at: int, error: float, fits: Callable[[Tensor], bool]) -> None:
        sandbox, (_, forward, backward) = self._reruns.sandbox, self._traced()
        if error < _QUANTISED and steps.quantises(forward + backward):
            raise Undecided(f"it quantises some values, which may be why it is {error:.0%} off")
        if any(steps.CLAMPS.match(step.name) for step in backward):
            sandbox.skips_clamps = True
            try:
                with suppress(Failed):
                    if fits(self._gradient(at, self._backward(self._variant).results[at])):
                        raise Undecided("the backward is right but for a clamp, which is taken to be meant")
            finally:
                sandbox.skips_clamps = False

    def _allow_for_penalty(self, at: int, fits: Callable[[Tensor], bool]) -> None:
        """A regulariser may be added to the gradient and left out of the loss. With its factor at 0, the two agree."""
        call, args = self._call, self._call.args
        names = {n: call.function.argument_name(n) for n, one in enumerate(args) if type(one) in (int, float) and one}
        factors = {n: name for n, name in names.items() if _PENALTY.search(name)}
        if not factors:
            return
        with suppress(Failed):
            outputs = self._outputs(self._reruns.forward(self._variant).results)
            call.args = tuple(type(one)(0) if n in factors else one for n, one in enumerate(args))
            try:
                rerun = self._backward(self._variant)
            finally:
                call.args = args
            is_same = distance(self._outputs(rerun.context.results), outputs) <= 1e-5 * size(outputs)
            if is_same and fits(self._gradient(at, rerun.results[at])):
                which = " and ".join(factors.values())
                raise Undecided(f"it is right but for a term in {which}, which is taken to be meant")

    def _traced(self) -> tuple[Rerun, list[Any], list[Any]]:
        """A rerun, with its forward's steps and its backward's."""
        sandbox = self._reruns.sandbox
        with sandbox.tracing() as seen:
            rerun = self._backward(self._variant)
        return rerun, seen[: sandbox.backward_from], seen[sandbox.backward_from :]

    def _not_repeated(self, at: int, got: Tensor, clean: Tensor, error: float) -> tuple[str, lines.Blame, str | None]:
        """A rerun gets it right, so the real call was spoiled by its dtypes, or by something outside it."""
        sandbox = self._reruns.sandbox
        narrow = self._gradient(at, self._backward(Variant()).results[at])
        if not distance(got, clean) > 4 * distance(narrow, clean):
            raise Undecided(f"it is right in a wider dtype, and {min(error, 1):.0%} off in the program's")
        outputs = self._outputs(self._reruns.forward(Variant()).results)
        if distance(outputs, self._got) > (1e-5 + self._rounding / 4) * size(self._got):
            raise Undecided("the forward gives another result when it is run again")
        rerun, forward, backward = self._traced()
        sandbox.unwritten = 1.0
        try:
            other = self._gradient(at, self._backward(self._variant).results[at])
        finally:
            sandbox.unwritten = 0.0
        if distance(other, clean) > 1e-3 * size(clean):
            blame = lines.allocator(forward + backward, address(rerun.context.returned[at]))
            return "unwritten", blame, "The gradient depends on what was in this buffer before."
        changed = self._call.changed
        spoiled = sandbox.foreign_writes | {
            address(one) for at, one in enumerate(rerun.given) if self._call.function.argument_name(at) in changed
        }
        for value, frames in rerun.context.kept_at:
            for where in filter(spoiled.__contains__, map(address, leaves(value))) if frames else ():
                blame = lines.Blame(frames, (("write", lines.writer(forward, where).frames),))
                return "stale", blame, "What this line keeps for the backward was overwritten before that ran."
        if not got.any() or any(one.has_attributes for one in leaves(self._call.args, Copy)):
            raise Undecided("it treats the program's own tensors otherwise than copies, as one with a `main_grad` does")
        blame = lines.maker(backward, [address(rerun.context.returned[at])], [])
        return "unrepeatable", blame, "Run again straight after its forward, on copies, the backward is right."

    def _wrong_formula(
        self, at: int, slope: Slope, clean: Tensor, again: Callable[[Variant], Tensor], suspects: list[int]
    ) -> tuple[str, lines.Blame, str | None]:
        def with_incoming(change: Callable[[Tensor], Any], results: list[int] = self._used) -> Tensor:
            used = [self._real.incoming[one] for one in results]
            return again(self._variant._replace(change=lambda copy, tensor: copy in used and change(tensor)))

        if with_incoming(Tensor.zero_).any():
            if self._real.is_random:
                raise Undecided("its backward is random")
        else:
            turned = with_incoming(lambda tensor: tensor.mul_(-2))
            if distance(turned, -2 * clean) > 0.02 * size(clean) and size(turned) < 2.04 * size(clean) + self._gate(
                turned
            ):
                raise Undecided("the backward clips or gates the gradient, which is taken to be meant")
        rerun, forward, backward = self._traced()
        returned = [address(one) if isinstance(one, Tensor) else 0 for one in rerun.context.returned]
        if (
            not clean.any()
            and not any(step.is_launch for step in backward)
            and lines.is_constant(backward, returned[at])
        ):
            raise Undecided("the backward gives it zeros, which is taken to be meant")
        for later in self._used[1:]:  # such as a final state, whose gradient few tests send
            rest = with_incoming(Tensor.zero_, [later])
            weights = self._flat([one and one.values * (n != later) for n, one in enumerate(self._real.incoming)])
            if rest.any() and self._is_right(at, rest, weights):
                blame = lines.first_reader(backward, address(rerun.context.incoming[later]), computing=True)
                return "incoming_gradient", blame, f"It is right if no gradient comes in for result {later}."
        even = with_incoming(lambda tensor: tensor.fill_(1))
        if even.any() and not (self._weights == 1).all() and self._is_right(at, even, torch.ones_like(self._weights)):
            where = address(rerun.context.incoming[self._used[0]])
            return (
                "incoming_gradient",
                lines.first_reader(backward, where),
                "It is right if the incoming gradient is all ones.",
            )
        self._allow_for_constants(at, slope)
        wrong = [returned[at], *(returned[other] for other in suspects if other != at)]
        right = [returned[other] for other in self.right]
        results = [address(one) for one in leaves(rerun.context.results)]
        blame = lines.prepared(forward, backward, returned[at], results) or lines.maker(backward, wrong, right)
        return "formula", blame, None

    def _allow_for_constants(self, at: int, slope: Slope) -> None:
        """A loss may weigh its terms by values that it computes, and that are to have no gradient."""
        if self._is_right_with_stops(at, slope):
            raise Undecided("it is right if what the forward detaches is constant, which is taken to be meant")
        # A kernel has no `detach`, so there nothing shows which values are meant.
        if any(_ADVANTAGES.search(name) for name, _ in self._call.named_arguments()):
            error = abs(slope.error(self._gradient(at)))
            raise Undecided(f"it is {error:.0%} off, as a loss that takes advantages may be: its ratios are constants")

    def _is_right_with_stops(self, at: int, slope: Slope) -> bool:
        sandbox, stops = self._reruns.sandbox, Stops()
        x = self._call.args[at].tensor(self._variant.widest)

        def holding(held: Collection[Frame], x: Tensor) -> Tensor:
            stops.hold(held)
            return self._forward(at, x)

        sandbox.on_detach = stops.detached
        try:
            outputs, moved = self._forward(at, x), (x + slope.step).to(x.dtype)
            # A line that detaches the input or the result as a whole is only bookkeeping.
            held = [one for one in stops.kept if not holding([one], moved).equal(outputs)]
            line = Line(partial(holding, held), x, outputs, self._weights, rounding(x.dtype))
            return bool(held) and line.judge(self._gradient(at), self._floor(at))[0] is Outcome.AGREES
        except Failed:
            return False
        finally:
            sandbox.on_detach = None

    def _gate(self, turned: Tensor) -> float:
        """A gate on the gradient's sign lets the other elements through when that is turned round."""
        return float("inf") if (turned == 0).any() else 0.0

    def _is_right(self, at: int, gradient: Tensor, weights: Tensor) -> bool:
        """For these incoming gradients in place of the real ones."""
        real, self._weights = self._weights, weights
        try:
            x = self._call.args[at].tensor(self._variant.widest)
            line = Line(partial(self._forward, at), x, self._forward(at, x), weights, rounding(x.dtype))
            return line.judge(gradient, self._floor(at))[0] is Outcome.AGREES
        finally:
            self._weights = real
