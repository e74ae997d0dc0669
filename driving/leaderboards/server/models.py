"""The API's bodies."""

from typing import Annotated, Literal, Optional, Union

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, FiniteFloat

from driving.leaderboards.names import BOARD_NAME, LONGEST_NAME, printable
from driving.leaderboards.provenance import LONGEST_TEXT, MOST_ARGUMENTS
from driving.scene.actions import MAX_POSES

_MOST_CAMERAS = 16

Text = Annotated[str, Field(max_length=LONGEST_TEXT), AfterValidator(lambda text: printable(text, LONGEST_TEXT))]
Hash = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Count = Annotated[int, Field(ge=1, le=2**31 - 1)]


class Body(BaseModel):
    """A field that is unknown, such as a score, is refused."""

    model_config = ConfigDict(extra="forbid")


class BoardRequest(Body):
    """A built-in suite, and the settings to run it with."""

    suite: Literal["demo", "hazards", "val", "train", "city", "city-val", "city-train"] = "demo"
    mode: Literal["closed-loop", "one-shot", "pseudo"] = "closed-loop"
    traffic: Optional[
        Annotated[str, Field(pattern=r"^(replay|idm|nuplan-idm|selfplay(:[A-Za-z0-9_=.,+ -]{1,200})?)$")]
    ] = None
    images: Literal["boxes"] = "boxes"
    seed: Annotated[int, Field(ge=0, le=2**128)] = 0
    limit: Optional[Count] = None


class Provenance(Body):
    """What the entry shows of its planner, on the submitter's word."""

    planner: Text
    arguments: Annotated[dict[Text, Union[bool, int, FiniteFloat, Text, None]], Field(max_length=MOST_ARGUMENTS)] = {}
    commit: Optional[Annotated[str, Field(pattern="^[0-9a-f]{4,64}(-dirty)?$")]] = None
    code: Optional[Hash] = None
    checkpoints: Annotated[dict[Text, Hash], Field(max_length=MOST_ARGUMENTS + 1)] = {}
    version: Text = ""


class View(Body):
    """A driving.Camera or driving.BirdsEye, by its fields."""

    kind: Literal["Camera", "BirdsEye"]
    fields: dict[Text, Union[bool, FiniteFloat, Text, list[FiniteFloat]]]


class Opening(Body):
    """With `batched` false, each question has one observation, and each batch one scene."""

    format: Literal[1] = 1
    board: Annotated[str, Field(pattern=f"^{BOARD_NAME}$")]
    name: Annotated[str, Field(min_length=1, max_length=LONGEST_NAME)]
    planner: Provenance
    batched: bool = True
    batch_size: Count = 64
    cameras: Annotated[list[View], Field(max_length=_MOST_CAMERAS)] = []
    palette: Text = "rap"


class PlanAnswer(Body):
    """x, y (m) and heading (rad) in the ego frame, at `times` (s): 0.5, 1.0, ... by default."""

    poses: Annotated[list[tuple[FiniteFloat, FiniteFloat, FiniteFloat]], Field(min_length=1, max_length=MAX_POSES)]
    times: Optional[Annotated[list[FiniteFloat], Field(max_length=MAX_POSES)]] = None


class PackedPlan(Body):
    """A plan that is quicker to write and read: in base64, rows of x, y, heading and time as little-endian float64."""

    packed: Annotated[str, Field(max_length=64 * MAX_POSES, pattern="^[A-Za-z0-9+/]*={0,2}$")]


class ControlAnswer(Body):
    """m/s² and the front wheels' angle (rad). Closed loop only."""

    acceleration: FiniteFloat
    steering: FiniteFloat


class Failure(Body):
    """The planner failed. Its scene scores 0."""

    error: Text


_Answer = Annotated[Union[PackedPlan, PlanAnswer, ControlAnswer, Failure], Field(union_mode="left_to_right")]


class Step(Body):
    """An answer for each observation, in order. `plan_ms` is the planner's mean time for one, so far in the batch."""

    answers: Annotated[list[_Answer], Field(fail_fast=True)]
    plan_ms: Annotated[FiniteFloat, Field(ge=0, le=1e9)] = 0.0


class Opened(BaseModel):
    """`batches` has the number and the count of scenes of each batch that is not done."""

    id: int
    status: Literal["open", "finished", "abandoned", "removed"]
    resumed: bool
    scenes: int
    batches: list[tuple[int, int]]


class ErrorBody(BaseModel):
    """The cause and the fix."""

    detail: str
