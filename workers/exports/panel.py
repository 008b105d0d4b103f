"""`Panel.encode`, as TensorFlow operations."""

import tensorflow as tf

from fitd.preprocessing.features import Category, Number
from fitd.preprocessing.panel import Panel
from workers.exports import text
from workers.exports.encoders import GraphEncoder, cell_dtype, sin_cos, time_column
from workers.modeling.tensors import Tensor


class PanelEncoder(GraphEncoder):
    """Turns raw windows into encoded ones, which have yet to be normalized.

    A history that is shorter than the window starts with missing values.
    """

    def __init__(self, panel: Panel, text_ops: text.TextOps) -> None:
        super().__init__(panel, text_ops, "")
        self._panel = panel

    def signature(self) -> dict[str, tf.TensorSpec]:
        """Return the raw inputs by column. A known column goes on to the horizon's last step."""
        panel = self._panel
        specs = {
            f.column: tf.TensorSpec([None, *self._steps(f)], cell_dtype(f)) for f in panel.features
        }
        if panel.clock and panel.cycles:
            specs[time_column(panel.clock)] = tf.TensorSpec([None, panel.window], tf.string)
        return specs

    def encode(self, raw: dict[str, Tensor]) -> Tensor:
        panel, window = self._panel, self._panel.window
        encoded = {f.column: self._encode_column(f, raw[f.column]) for f in panel.features}
        targets = panel.features[: panel.targets]
        observed = tf.stack([self._is_present(f, raw[f.column]) for f in targets], axis=2)
        parts = [
            *(encoded[target.column] for target in targets),
            observed,
            tf.zeros_like(observed),
            *(encoded[feature.column][:, :window] for feature in panel.covariates),
        ]
        if panel.clock and panel.cycles:
            seconds = text.unix_seconds(tf.reshape(raw[time_column(panel.clock)], [-1]))
            seconds = tf.where(tf.math.is_nan(seconds), tf.zeros_like(seconds), seconds)
            parts.append(tf.stack(sin_cos(tf.reshape(seconds, [-1, window]), panel.cycles), axis=2))
        parts += [tf.tile(encoded[f.column], [1, window, 1]) for f in panel.static_features]
        parts += [encoded[feature.column][:, panel.ahead :] for feature in panel.known_features]
        joined = tf.concat([tf.cast(part, tf.float32) for part in parts], axis=2)
        return tf.reshape(joined, [-1, *panel.shape])

    def _steps(self, feature: Number | Category) -> list[int]:
        panel = self._panel
        if feature.column in panel.static:
            return []
        return [panel.window + panel.ahead * (feature.column in panel.known)]

    def _encode_column(self, feature: Number | Category, column: Tensor) -> Tensor:
        """Return `(windows, steps, feature.width)`."""
        (steps,) = self._steps(feature) or [1]
        is_carried = isinstance(feature, Number) and not feature.flag_missing
        encoded = self._feature(feature, tf.reshape(column, [-1]), steps if is_carried else 1)
        return tf.reshape(encoded, [-1, steps, feature.width])

    def _is_present(self, target: Number | Category, column: Tensor) -> Tensor:
        assert isinstance(target, Number)
        numbers = self._numbers(target, tf.reshape(column, [-1]))
        return tf.reshape(~tf.math.is_nan(numbers), [-1, self._panel.window])
