"""The importance of a table's original columns to a trained model."""

from workers.training.results.importance.measuring import (
    predict_on_host,
    predict_out_of_fold,
    report_importance,
)

__all__ = ["predict_on_host", "predict_out_of_fold", "report_importance"]
