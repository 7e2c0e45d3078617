"""How a system describes its models' details. The report lays these out, and knows no system."""

from dataclasses import dataclass, field

Table = tuple[list[str], list[list[object]]]  # a header, and rows


@dataclass(frozen=True)
class Section:
    """A part of the run's page."""

    title: str
    figures: dict[str, str] = field(default_factory=dict)  # SVG, by the name of its file
    tables: dict[str, Table] = field(default_factory=dict)  # by title; each starts closed


@dataclass(frozen=True)
class Description:
    lines: list[str] = field(default_factory=list)  # which are printed with the results
    # More columns for the tables of classes and of parts: by heading, each row's cell.
    class_columns: dict[str, dict[str, str]] = field(default_factory=dict)
    part_columns: dict[str, dict[str, str]] = field(default_factory=dict)
    sections: list[Section] = field(default_factory=list)
