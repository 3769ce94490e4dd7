"""Text messages of the two sockets. A complex number is a pair [re, im], and several streams are columns."""

from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    SerializeAsAny,
    StrictFloat,
    StrictInt,
    Tag,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)
from pydantic_core import from_json

from unsmear.results import Event, Metrics
from unsmear.settings import MAX_INPUTS
from unsmear_client.protocol.rest import ReportedLink, SessionInfo

_Pair = tuple[float, float]
Numbers = SerializeAsAny[
    Annotated[list[float] | list[_Pair] | list[list[float]] | list[list[_Pair]], Field(union_mode="left_to_right")]
]
Labels = SerializeAsAny[list[int] | list[list[int]]]

# Failing fast keeps a long bad list from becoming as long a list of complaints.
_Item = TypeVar("_Item")
_List = Annotated[list[_Item], Field(fail_fast=True)]
_Row = Annotated[list[_Item], Field(fail_fast=True, min_length=2, max_length=MAX_INPUTS)]
_Labels = _List[StrictInt] | _List[_Row[StrictInt]]
_Values = _List[StrictFloat] | _List[_Row[StrictFloat]] | _List[_Row[tuple[StrictFloat, StrictFloat]]]


def _one_complaint(expected: str) -> WrapValidator:
    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"expected {expected}") from None

    return WrapValidator(validate)


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Samples(_Request):
    """A block of received samples, answered by one `block`."""

    type: Literal["samples"] = "samples"
    samples: Annotated[_Values, _one_complaint("a list of numbers, of [re, im] pairs, or of rows of either")] = Field(
        description="Numbers or [re, im] pairs. With several inputs, rows that have one of these for each."
    )
    reference: Annotated[_Labels | _Values | None, _one_complaint("a list of labels or of points")] = Field(
        None,
        description="The block's first sent symbols: integer labels (-1 is unknown) or constellation points. "
        "With several outputs, rows that have one of these for each.",
    )


class Flush(_Request):
    """Ends a burst. The answer is a `block` of the symbols still inside the delay."""

    type: Literal["flush"] = "flush"


class Ack(_Request):
    """On a resumable stream: the client has every block up to `position`."""

    type: Literal["ack"] = "ack"
    position: int = Field(ge=0)
    save: bool = Field(False, description="Save at once, and answer with `durable`.")


class Ready(BaseModel):
    """The first message of a stream opened with `format=binary`."""

    type: Literal["ready"] = "ready"
    position: int = Field(description="Where the session stands: blocks pushed, or symbols that its link has sent.")
    session: SessionInfo


class BlockMessage(BaseModel):
    """Consecutive symbols, of which the first has the sender's index `start`."""

    type: Literal["block"] = "block"
    start: int
    decisions: Labels = Field(description="A label for each symbol. With several outputs, a row of them, as in `soft`.")
    soft: Numbers
    llrs: SerializeAsAny[list[list[float]] | list[list[list[float]]] | None] = Field(
        None, description="With the setting `llrs`: in the place of each label, a list with one for each bit."
    )
    events: list[Event] = Field(description="Changes of mode and lock, the start of each burst, and frames found.")
    metrics: Metrics


class Durable(BaseModel):
    """On a resumable stream: the store holds the session at `position`, so earlier blocks need not be kept."""

    type: Literal["durable"] = "durable"
    position: int


class Error(BaseModel):
    """The answer to a bad message, which has changed nothing. The socket stays usable."""

    type: Literal["error"] = "error"
    message: str


class Unsaved(BaseModel):
    """The store has refused a checkpoint. The stream goes on, and the server keeps trying."""

    type: Literal["unsaved"] = "unsaved"
    message: str


class Point(BaseModel):
    """The metrics as they stood after `symbols` symbols."""

    symbols: int
    mse: float
    step_size: float
    recent_ber: float | None
    estimated_ber: float
    bits: int
    bit_errors: int
    trained_symbols: int | None = Field(None, description="Null in the points of an earlier release.")
    network_gain_db: float | None = None


class LinkStep(BaseModel):
    """The settings of a session's link from `symbol` on, with `symbol_rate` null."""

    symbol: int
    link: ReportedLink


class Response(BaseModel):
    """A channel's impulse response, in the samples' own units."""

    delays: list[int] = Field(description="In samples. Delay 0 is a symbol's own first sample.")
    taps: Numbers = Field(description="One for each delay. With several inputs, a row of each input's for each output.")


class Channels(BaseModel):
    """What the equalizer has learnt, beside the truth."""

    learnt: Response = Field(description="As `Equalizer.channel` gives it.")
    true: Response | None = Field(
        description="The linear part of the link as it is now. Null without a link, or if it has over 512 taps in all."
    )


class SessionMessage(BaseModel):
    """A viewer's first message, sent again whenever a setting changes or a stream comes or goes."""

    type: Literal["session"] = "session"
    session: SessionInfo


class HistoryMessage(BaseModel):
    """The curves so far, in place of any that the viewer holds. Sent on joining, after a reset and after a gap."""

    type: Literal["history"] = "history"
    points: list[Point]
    events: list[Event]
    links: list[LinkStep] = Field([], description="The link as it has been, oldest first.")


class Update(BaseModel):
    """The newest symbols, which may overlap those of the last update, and what the curves have gained since."""

    type: Literal["update"] = "update"
    metrics: Metrics
    start: int
    decisions: Labels
    soft: Numbers
    reference: Labels = Field(description="The sent label of each decision. Unknown is 255, or -1 with 256 points.")
    received: Numbers = Field(description="The newest samples, as they came in.")
    points: list[Point]
    events: list[Event]
    links: list[LinkStep] = []
    channel: Channels | None = Field(None, description="Null while the last one holds.")


def _request_type(message: Any) -> Any:
    return message.get("type", "samples") if isinstance(message, dict) else None


StreamRequest = Annotated[
    Annotated[Samples, Tag("samples")] | Annotated[Flush, Tag("flush")] | Annotated[Ack, Tag("ack")],
    Discriminator(
        _request_type,
        custom_error_type="message_type",
        custom_error_message="a message is an object whose type is samples (the default), flush or ack",
    ),
]
StreamReply = Ready | BlockMessage | Durable | Error | Unsaved
WatchMessage = SessionMessage | HistoryMessage | Update

STREAM_REQUEST: TypeAdapter[Samples | Flush | Ack] = TypeAdapter(StreamRequest)

_REPLIES = {model.model_fields["type"].default: model for model in (*get_args(StreamReply), *get_args(WatchMessage))}


def read_reply(text: str | bytes) -> StreamReply | WatchMessage | None:
    """A server's message, or None if its type is one that this client does not know."""
    fields = from_json(text)
    model = _REPLIES.get(fields.get("type"))
    return None if model is None else model.model_validate(fields)
