"""The layers of the preset `forecaster`.

Each target is forecast from its own normalized history, with the same weights. Up to four paths
are added:

linear    A linear map from the window to the horizon.
seasonal  A linear map from the same phase of earlier seasons, which few rows suffice to learn.
mlp       An MLP on the window's recent steps, and on a summary of the other columns.
known     A small MLP on each step ahead, which sees that step's known columns.

Every path starts at zero, so an untrained model repeats the center of its window.
"""

import math

from fitd.preprocessing.horizon import Horizon
from fitd.preprocessing.panel import Panel
from fitd.spec.layers.base import Layer
from fitd.spec.layers.core import Dense, Dropout, ReLU
from fitd.spec.layers.merging import Add, Concatenate
from fitd.spec.layers.pooling import GlobalAveragePooling1D
from fitd.spec.layers.reshaping import (
    Cropping1D,
    Cropping2D,
    Flatten,
    Permute,
    RepeatVector,
    Reshape,
)

_STEP_UNITS, _DECODED_UNITS, _DECODER_UNITS = 16, 8, 32
_LATEST_STEPS = 6
"""How far back the MLP reads the other columns. With more, it overfits a single series."""
_STATIC_DROPOUT = 0.2
"""A new series has none of the static categories, so the model must not count on them."""


def build_layers(
    panel: Panel, horizon: Horizon, units: list[int], dropout: float, recent_steps: int
) -> list[Layer]:
    """Return the whole model, from `(window, channels)` to the output that `Horizon` describes.

    The MLP reads only the window's last `recent_steps`.
    """
    return _Builder(panel, horizon, min(recent_steps, panel.window)).build(units, dropout)


class _Builder:
    """Collects the layers. Each method returns the name of the last layer that it added."""

    def __init__(self, panel: Panel, horizon: Horizon, recent_steps: int) -> None:
        self._recent_steps = recent_steps
        self._panel, self._horizon, self._channels = panel, horizon, panel.channels
        self._targets, self._steps = panel.targets, len(horizon.steps)
        self._layers: list[Layer] = [Reshape(name="window", target_shape=[*panel.shape, 1])]

    def build(self, units: list[int], dropout: float) -> list[Layer]:
        channels, levels = self._channels, self._horizon.levels
        history, context = self._slice("targets", channels.targets), list[str]()
        if channels.covariates:
            history, context = self._read_covariates(history)
        older = Cropping1D(cropping=[self._panel.window - self._recent_steps, 0])
        recent = self._add("recent", history, older, Permute(dims=[2, 1]))
        history = self._add("history", history, Permute(dims=[2, 1]))
        hidden = self._encode(recent, context, units, dropout)

        by_step = Reshape(target_shape=[self._targets, self._steps, -1])
        paths = [self._add("mlp", hidden, _zeros(self._steps * levels), by_step)]
        paths.append(self._add("linear", history, _zeros(self._steps), by_step))
        if 1 < self._horizon.season <= self._panel.window:
            paths.append(self._seasonal(history))
        if channels.ahead:
            paths.append(self._decode_known(hidden))
        self._add("forecast", paths, Add(), Permute(dims=[2, 3, 1]), Flatten())
        return self._layers

    def _add(self, name: str, inputs: str | list[str], *chain: Layer) -> str:
        """Add layers that follow each other. The last gets `name`, and the others a number too."""
        sources = [inputs] if isinstance(inputs, str) else inputs
        for number, layer in enumerate(chain, start=1):
            own = name if number == len(chain) else f"{name}_{number}"
            self._layers.append(layer.model_copy(update={"name": own, "inputs": sources}))
            sources = [own]
        return name

    def _slice(self, name: str, channels: range, last_steps: int | None = None) -> str:
        """Take `(steps, channels)` from the window: all of its steps, or the last few."""
        length, width = self._panel.shape
        steps = last_steps or length
        margins = [[length - steps, 0], [channels.start, width - channels.stop]]
        shape = Reshape(target_shape=[steps, len(channels)])
        return self._add(name, "window", Cropping2D(cropping=margins), shape)

    def _read_covariates(self, targets: str) -> tuple[str, list[str]]:
        """Return the targets without what known columns explain, and summaries of all columns.

        Otherwise last week's promotion would be forecast again for next week.
        """
        channels, window = self._channels, self._panel.window
        length = window if channels.ahead else min(_LATEST_STEPS, window)
        rows = self._slice("rows", range(channels.covariates.stop), length)
        rows = self._add("row_features", rows, Dense(units=_STEP_UNITS, activation="relu"))
        older = Cropping1D(cropping=[max(length - _LATEST_STEPS, 0), 0])
        summaries = [
            self._add("latest_features", rows, older, Flatten()),
            self._add("covariates", self._slice("last_row", channels.covariates, 1), Flatten()),
        ]
        if channels.ahead:
            summaries.append(self._add("mean_features", rows, GlobalAveragePooling1D()))
            explained = self._add("explained", rows, _zeros(self._targets))
            targets = self._add("adjusted", [targets, explained], Add())
        return targets, summaries

    def _encode(self, history: str, context: list[str], units: list[int], dropout: float) -> str:
        """Return the MLP's hidden state, `(targets, units[-1])`."""
        channels = self._channels
        for name, drop in (("cycles", 0.0), ("static", _STATIC_DROPOUT)):
            if own := getattr(channels, name):
                last_row = self._slice(f"last_{name}", own, 1)
                context.append(self._add(name, last_row, Flatten(), *_dropout(drop)))
        observed = self._slice("observed", channels.observed)
        by_target = Reshape(target_shape=[self._targets, 1])
        parts = [history, self._add("filled", observed, GlobalAveragePooling1D(), by_target)]
        parts.append(self._add("level", self._slice("last_level", channels.level, 1), by_target))
        if context:
            joined = [Concatenate()] if len(context) > 1 else []
            parts.append(self._add("context", context, *joined, RepeatVector(n=self._targets)))
        hidden = self._add("features", parts, Concatenate())
        for number, width in enumerate(units, start=1):
            dense = Dense(units=width, activation="relu")
            hidden = self._add(f"hidden{number}", hidden, dense, *_dropout(dropout))
        return hidden

    def _seasonal(self, history: str) -> str:
        """Forecast each phase of the season from its earlier values. All share the weights."""
        season, steps, targets = self._horizon.season, self._horizon.steps, self._targets
        seasons_ahead, swap = math.ceil(steps[-1] / season), Permute(dims=[1, 3, 2])
        ahead = self._add(
            "seasons_ahead",
            history,
            Reshape(target_shape=[targets, -1, 1]),
            Cropping2D(cropping=[[0, 0], [self._panel.window % season, 0]]),
            Reshape(target_shape=[targets, -1, season]),
            swap,
            _zeros(seasons_ahead, use_bias=False),
            swap,
            Reshape(target_shape=[targets, -1, 1]),
            Cropping2D(cropping=[[0, 0], [steps[0] - 1, seasons_ahead * season - steps[-1]]]),
        )
        return self._pick_steps("seasonal", ahead)

    def _pick_steps(self, name: str, span: str) -> str:
        """Go from `(…, every step from the first to the last, channels)` to the horizon's steps."""
        steps = self._horizon.steps
        if steps[-1] - steps[0] + 1 == len(steps):
            return span
        swap = Permute(dims=[1, 3, 2])
        return self._add(name, span, swap, Dense(units=len(steps), use_bias=False), swap)

    def _decode_known(self, hidden: str) -> str:
        """Correct each step by its known columns, in a way that depends on the hidden state."""
        steps, targets = self._horizon.steps, self._targets
        span = steps[-1] - steps[0] + 1
        known = self._add(
            "known_ahead",
            self._slice("ahead", self._channels.ahead, span),
            Dense(units=_DECODER_UNITS),
            Reshape(target_shape=[1, span, _DECODER_UNITS]),
        )
        decoded = self._add(
            "decoded",
            hidden,
            Dense(units=len(steps) * _DECODED_UNITS),
            Reshape(target_shape=[targets, len(steps), _DECODED_UNITS]),
            Dense(units=_DECODER_UNITS, use_bias=False),
        )
        shared = Reshape(target_shape=[targets, 1, _DECODER_UNITS])
        state = self._add("state", hidden, Dense(units=_DECODER_UNITS, use_bias=False), shared)
        parts = [decoded, state, self._pick_steps("known_steps", known)]
        relu = Dense(units=_DECODER_UNITS, activation="relu")
        return self._add("known", parts, Add(), ReLU(), relu, _zeros(self._horizon.levels))


def _zeros(units: int, *, use_bias: bool = True) -> Dense:
    return Dense(units=units, kernel_initializer="zeros", use_bias=use_bias)


def _dropout(rate: float) -> list[Layer]:
    return [Dropout(rate=rate)] if rate else []
