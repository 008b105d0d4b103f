"""How a worker claims a prediction or an evaluation."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from fitd.notice import Notice
from fitd.protocol import Lease
from fitd.protocol.files import StoredFile
from fitd.protocol.plan import DataPlan, Selection


class AnswerOptions(BaseModel, frozen=True):
    """How predictions are to be written."""

    keep: list[str] = []
    top_k: int | None = None
    threshold: float | None = None
    format: Literal["json", "csv", "instances"] = "json"
    """For CSV, the worker first writes one line of JSON, which lists the warnings. `instances` is
    TensorFlow Serving's JSON, for both the request and the answer."""
    about: dict[str, str | int] = {}
    """Further fields of a `json` answer."""
    keep_last_turn: bool = False
    """Whether a chat model reads a final turn of the assistant, instead of answering it anew."""


class Prediction(BaseModel, frozen=True):
    """Asks for predictions on the rows in `samples`."""

    kind: Literal["prediction"] = "prediction"
    samples: StoredFile
    form: Literal["json", "table", "arrays", "images", "chat"]
    """Whether `samples` is a JSON request body, or an uploaded file in its stored form.

    A stored table has two columns of structs: the `inputs` and, with `keep`, the `kept` columns as
    they were written. Named arrays are the fields of one structured array. A file of
    conversations becomes `{"rows": [...]}`.
    """
    options: AnswerOptions
    max_values: int
    warnings: list[Notice] = []
    """The warnings from reading the uploaded file."""

    def files(self) -> list[StoredFile]:
        return [self.samples]


class DatasetPrediction(BaseModel, frozen=True):
    """Asks for predictions on the rows of a stored dataset from `start` on."""

    kind: Literal["dataset_prediction"] = "dataset_prediction"
    data: Selection
    start: int
    options: AnswerOptions
    max_values: int
    warnings: list[Notice] = []

    def files(self) -> list[StoredFile]:
        return self.data.files()


class Evaluation(BaseModel, frozen=True):
    """Asks for a model's scores on a dataset."""

    kind: Literal["evaluation"] = "evaluation"
    data: DataPlan
    """The plan whose `test` part is scored."""

    def files(self) -> list[StoredFile]:
        return self.data.files()


class Inference(BaseModel, frozen=True):
    """A prediction or an evaluation for a worker. It uploads the response body as a file."""

    id: str
    bundle: StoredFile
    question: Annotated[Prediction | DatasetPrediction | Evaluation, Field(discriminator="kind")]

    def files(self) -> list[StoredFile]:
        return [self.bundle, *self.question.files()]


class InferenceRequest(BaseModel):
    """A worker's request for a prediction or an evaluation to run."""

    lease: Lease
    plugins: tuple[str, ...] = ()
    pretrained: bool = False
