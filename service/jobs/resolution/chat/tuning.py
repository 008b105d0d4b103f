"""What a chat job trains: adapters or all weights, perhaps going on from an earlier job."""

from fitd.chat.architecture import Decoder
from fitd.errors import InvalidInputError
from fitd.protocol.plan import ChatModel
from fitd.spec.model import FromPretrained, Stack
from fitd.spec.pretrained import Lora
from service.jobs.resolution.inheritance import ParentJob
from service.limits import Limits


def resolve_tuning(
    given: FromPretrained | Stack, model: ChatModel, parent: ParentJob | None, limits: Limits
) -> Stack:
    """Return the resolved spec's `model`."""
    decoder, lora = model.architecture, None
    if given.tune != "all":
        earlier = parent.spec.model.lora if parent else None
        wanted = given.lora or Lora()
        lora = _continue(decoder, wanted, earlier) if earlier else decoder.complete_lora(wanted)
    trained = decoder.lora_parameters(lora) if lora else decoder.parameters
    if trained > limits.parameters:
        remedy = "Lower `model.lora.rank`" if lora else 'Use "tune": "lora"'
        raise InvalidInputError(
            f"The job would train {trained:,} parameters, and the limit is {limits.parameters:,}. "
            f"{remedy}, or raise FITD_MAX_PARAMETERS.",
            code="limit_exceeded",
            pointer="/model/lora" if lora else "/model/tune",
        )
    tune = "lora" if lora else "all"
    return Stack(pretrained=model.name, revision=model.commit, tune=tune, lora=lora, layers=[])


def _continue(decoder: Decoder, wanted: Lora, earlier: Lora) -> Lora:
    """Return the settings for training on with the earlier job's adapters."""
    changes = wanted.model_dump(exclude_unset=True, exclude_none=True)
    lora = decoder.complete_lora(earlier.model_copy(update=changes))
    is_same = {
        "rank": lora.rank == earlier.rank,
        "alpha": lora.alpha == earlier.alpha,
        "targets": decoder.lora_modules(lora) == decoder.lora_modules(earlier),
    }
    if field := next((field for field, same in is_same.items() if not same), None):
        raise InvalidInputError(
            f"The job goes on with the earlier job's adapters, whose `{field}` is "
            f'{getattr(earlier, field)}. Leave it out, or use "tune": "all" to start from the '
            "merged weights.",
            pointer=f"/model/lora/{field}",
        )
    return lora
