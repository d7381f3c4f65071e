"""The study file that a researcher writes."""

import glob
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StrictInt, StrictStr

from veilfit import files
from veilfit.errors import StudyError, suggestion
from veilfit.names import name_key
from veilfit.protocol.identity import Card
from veilfit.protocol.study import MAX_OWNERS, MIN_OWNERS, Decline, packings_of
from veilfit.records import Record, Text
from veilfit.safeguards.language import require_small_language
from veilfit.schedule import Schedule
from veilfit.stats.families import DEFAULT_FAMILY
from veilfit.stats.families.cox import Curves
from veilfit.stats.model.columns import Column, band_names
from veilfit.stats.model.conditions import parse_condition
from veilfit.stats.model.formula import parse_formula
from veilfit.stats.model.spec import MAX_MODELS, Spec
from veilfit.stats.model.terms import CURVES_PREFIX, MAX_BREAKS, Conditions, FamilyName, Rising

log = logging.getLogger("veilfit")

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def _column_fields(value: object) -> object:
    if not isinstance(value, dict):
        raise ValueError('should be a table, such as { range = [0, 110] } or { levels = ["no", "yes"] }')
    fields = {key: files.labels(item) if key in ("levels", "merge", "missing") else item for key, item in value.items()}
    breaks, blank = fields.get("breaks"), fields.get("blank")
    if breaks and isinstance(breaks, list) and all(isinstance(end, int | float) for end in breaks):
        fields.setdefault("levels", [*band_names(breaks), *([blank] if blank else [])])
    if isinstance(blank, int | float):
        fields["blank"] = str(blank).lower()
    levels, labels = fields.get("levels"), fields.get("labels")
    if isinstance(levels, list) and isinstance(labels, list) and len(levels) == len(labels):
        fields["labels"] = dict(zip(map(str, levels), labels, strict=True))
    return fields


def _deadline(value: object) -> datetime | int:
    """A moment, or a number of seconds from the opening."""
    if isinstance(value, str) and re.fullmatch(r"( *[0-9]{1,7} *[smhdw])+", value):
        return sum(int(count) * _SECONDS[unit] for count, unit in re.findall(r"([0-9]+) *([smhdw])", value))
    try:
        # A date alone could mean the start of that day or its end.
        if ":" in str(value):
            return datetime.fromisoformat(str(value)).astimezone()
    except (ValueError, OverflowError):
        pass
    raise ValueError('should be a length such as "2h" or "3d", or a date and time such as 2030-01-31T18:00:00Z')


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


Patterns = Annotated[tuple[StrictStr, ...], BeforeValidator(_listed)]
Breaks = Annotated[Rising, Field(max_length=MAX_BREAKS)]


class _ModelEntry(Record):
    formula: StrictStr
    family: FamilyName = DEFAULT_FAMILY
    subset: Annotated[Conditions, BeforeValidator(_listed)] = ()
    crude: StrictBool = False
    breaks: Breaks = ()
    cluster: Text | None = None
    weights: Text | None = None
    heterogeneity: Annotated[tuple[Text, ...], BeforeValidator(_listed), Field(max_length=20)] = ()


class _CurvesEntry(Record):
    formula: StrictStr
    subset: Annotated[Conditions, BeforeValidator(_listed)] = ()
    breaks: Breaks = ()


class _Settings(Record):
    title: Text
    owners: Patterns = ()
    missing: files.Labels = ()
    columns: dict[Text, Annotated[Column, BeforeValidator(_column_fields)]] = {}
    models: Annotated[dict[Text, _ModelEntry], Field(max_length=MAX_MODELS)] = {}
    curves: Annotated[dict[Text, _CurvesEntry], Field(max_length=MAX_MODELS)] = {}
    site_effects: StrictBool = False
    robust: StrictBool = False
    screen: StrictBool = False
    exact: StrictBool = False
    departures: Patterns = ()
    table_by: Text | None = None
    eligible: Annotated[Conditions, BeforeValidator(_listed)] = ()
    describe: Annotated[tuple[Text, ...], BeforeValidator(_listed)] = ()
    shared_cohort: StrictBool = False
    max_rows: StrictInt = Spec.model_fields["max_rows"].default
    key_bits: Literal[2048, 3072] = 3072
    guardians: Patterns = ()
    quorum: Annotated[StrictInt, Field(ge=MIN_OWNERS, le=MAX_OWNERS)] | None = None
    deadline: Annotated[Any, AfterValidator(_deadline)] = None


_TABLES: dict[str, type[Record]] = {"columns": Column, "curves": _CurvesEntry}


def _keys_at(path: files.Location) -> list[str]:
    kind: type[Record] = _Settings if len(path) == 1 else _TABLES.get(str(path[0]), _ModelEntry)
    return [key for key in kind.model_fields if key != "name"]


@dataclass(frozen=True)
class StudyFile:
    settings: _Settings
    spec: Spec
    folder: Path
    """Where the paths of cards start from."""

    @classmethod
    def load(cls, source: "StudySource") -> "StudyFile":
        if isinstance(source, StudyFile):
            return source
        fields, name = (
            (dict(source), "the study") if isinstance(source, dict) else (files.read_toml(source), str(source))
        )
        if isinstance(columns := fields.get("columns"), dict):
            fields["columns"] = {
                key: each | {"name": key} if isinstance(each, dict) else each for key, each in columns.items()
            }
        _require_top_level_keys(fields, name)
        settings = files.validated(_Settings, fields, name, _keys_at)
        if len({bool(settings.guardians), bool(settings.quorum), settings.deadline is not None}) > 1:
            raise StudyError(f"Correct {name}: guardians, quorum and deadline go together. Give all three, or none.")
        return cls(settings, _spec(settings, name), Path() if isinstance(source, dict) else Path(source).parent)

    def for_chain(self) -> "StudyFile":
        """Refuses a study whose submissions would not fit in one transaction."""
        require_small_language(self.spec)
        packings_of(Schedule(self.spec, MIN_OWNERS), 1 << self.settings.key_bits - 1)
        return self

    def cards(self, key: Literal["owners", "guardians"], given: Sequence[Card | files.PathLike] | None) -> list[Card]:
        """Those that were given, or else those that the file names."""
        if given is not None:
            return [files.load(Card, card) for card in given]
        return list(dict.fromkeys(files.load(Card, path) for path in self._paths(key)))

    def departures(self) -> list[Decline]:
        return [files.load(Decline, path) for path in self._paths("departures")]

    def _paths(self, key: str) -> list[Path]:
        paths: list[Path] = []
        for pattern in getattr(self.settings, key):
            # Path.glob takes no absolute pattern.
            matches = sorted(glob.glob(pattern, root_dir=self.folder))  # noqa: PTH207
            if not matches:
                raise StudyError(f"{key}: no file matches {pattern!r} in {self.folder.resolve()}. Correct the path.")
            paths += [self.folder / match for match in matches]
        if len(paths := list(dict.fromkeys(paths))) > MAX_OWNERS:
            raise StudyError(f"{key}: {len(paths):,} files match, and the most is {MAX_OWNERS:,}. Split the study.")
        return paths

    def lasting(self, seconds: int) -> "StudyFile":
        """The same study with its deadline, if it has one, this long after the opening."""
        update = {} if self.settings.deadline is None else {"deadline": seconds}
        return StudyFile(self.settings.model_copy(update=update), self.spec, self.folder)

    def deadline(self, now: int) -> int:
        deadline: datetime | int | None = self.settings.deadline
        if deadline is None:
            return 0
        moment = now + deadline if isinstance(deadline, int) else int(deadline.timestamp())
        if moment <= now:
            raise StudyError("deadline: that time has passed. Choose a later one.")
        return moment


StudySource = StudyFile | files.PathLike | dict[str, Any]


def _require_top_level_keys(fields: dict[str, Any], name: str) -> None:
    """A key written below a [table] heading belongs to that table, which is TOML's commonest trap."""
    listed = [group for key in ("models", "curves") if isinstance(group := fields.get(key), dict)]
    tables = [*(table for group in listed for table in group.values()), fields.get("columns")]
    for table in (each for each in tables if isinstance(each, dict)):
        for key, value in table.items():
            if key in _Settings.model_fields and not isinstance(value, dict):
                raise StudyError(f"Correct {name}: {key} belongs at the top of the file, above every [heading].")


def _spec(settings: _Settings, name: str) -> Spec:
    models = []
    entries = {f"models.{key}": dict(entry) | {"name": key} for key, entry in settings.models.items()}
    for key, curves in settings.curves.items():
        entries[CURVES_PREFIX + key] = dict(curves) | {"name": CURVES_PREFIX + key, "family": Curves.name}
    if not entries:
        raise StudyError(f"Correct {name}:\n  models: this key is required. Add a [models.NAME] with a formula.")
    for place, fields in entries.items():
        try:
            models.append(parse_formula(**fields))
        except StudyError as error:
            raise StudyError(f"Correct {name}:\n  {place}.formula: {error}") from None
    inline = {factor.column for model in models for factor in (*model.factors, *model.times) if factor.is_inline}
    known = {text: Column(name=text, derive=text) for text in inline} | settings.columns
    conditions = map(parse_condition, [*settings.eligible, *(text for model in models for text in model.subset)])
    named = [column for model in models for column in model.columns]
    named += [*filter(None, [settings.table_by]), *settings.describe, *(condition.column for condition in conditions)]
    used = dict.fromkeys([*named, *(source for column in named if column in known for source in known[column].sources)])
    undeclared = [column for column in used if column not in known]
    for column in settings.columns.keys() - used.keys():
        hint = suggestion(column, undeclared)
        if name_key(column) in map(name_key, undeclared):
            raise StudyError(f"Correct {name}:\n  columns.{column}: the formulas spell it differently.{hint}")
        log.warning("columns.%s is in no formula, so it is left out.%s", column, hint)
    shared = {key: getattr(settings, key) for key in Spec.model_fields if key not in ("columns", "models")}
    columns = [known.get(column) or Column(name=column) for column in used]
    return files.validated(Spec, shared | {"columns": columns, "models": models}, name)
