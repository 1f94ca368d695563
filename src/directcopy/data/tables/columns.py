"""Finding which column of a table has which role, such as the path or the label."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from directcopy.core.errors import InputError
from directcopy.core.shell import quote
from directcopy.data.tables.schema import LABEL_TABLE

if TYPE_CHECKING:
    from directcopy.data.tables.parsing import Table

# The usual titles for each role, the likeliest first. Any other role goes by its own name.
TITLES = {
    "path": "path filepath imagepath imgpath relativepath file filename imagefile imagefilename imagename "
    "image img paths files filenames images",
    "id": "imageid imgid idcode id",  # a file's name less its suffix, which serves if there is no path
    "image": "image img pixelvalues pixels x",
    "label": "label labels class classname classlabel labelname finelabel category target classid labelid "
    "classes y",
    "split": "split subset set partition usage",
    "group": "group groupid",
}


def column_key(title: str) -> str:
    """Return a title's letters and digits in lower case, so that `File Name` and `filename` are one."""
    return re.sub(r"[\W_]+", "", title.casefold())


def columns_for(role: str, titles: Collection[Any], given: str | None = None) -> list[int]:
    """Return the places of the titles that could have a role, the likeliest first.

    `given` is the title that the user named for the role, or "" if they said that no column has it.
    """
    keys = [column_key(str(title)) for title in titles]
    if given is not None:
        exact = [place for place, title in enumerate(titles) if given and title == given]
        return (exact or [place for place, key in enumerate(keys) if key and key == column_key(given)])[:1]
    usual = TITLES.get(role, column_key(role)).split()
    usual = usual[:1] if usual[0] in keys else usual
    return [place for title in usual for place, key in enumerate(keys) if key == title]


def column_among(
    titles: Collection[Any], role: str, given: str | None = None, typed: Sequence[Any] = ()
) -> Any:
    """Return the likeliest title for a role, or else the only one whose type suits it, or else None."""
    if places := columns_for(role, titles, given):
        return list(titles)[places[0]]
    if given:
        raise InputError(f"The data has no column `{given}`. Give --columns one of {', '.join(titles)}.")
    return typed[0] if len(typed) == 1 and given is None else None


def find_columns(
    table: "Table", roles: Sequence[str], required: Sequence[str] = ("path",), ignored: Sequence[int] = ()
) -> dict[str, int]:
    """Return the place of each role's column. Refuse a table in which two columns could have one role."""
    titles, at = table.header.cells, dict[str, int]()
    for role in roles:
        free = ["" if place in (*at.values(), *ignored) else title for place, title in enumerate(titles)]
        places = columns_for(role, free, given := table.given.get(role))
        if given and not places:  # --columns may be meant for another table of the same command
            if "foundin" not in table.keys and len(titles) > len(at):
                raise InputError(f"{table.file} has no column `{given}`. {advice(table, at, required)}")
            places = columns_for(role, free)
        if role == "label" and given is None:  # beside x, y is a coordinate; `choice` is Label Studio's
            places = [place for place in places if table.keys[place] != "y" or "x" not in table.keys]
            places = places or columns_for("choice", free)
        if role == "path" and not places:
            places = columns_for("id", titles) if table.header.line else [table.likeliest_path()]
        if role == "path" and places[1:]:
            places = [place for place in places if table.files_in(place)] or places
        if places[1:]:
            rivals = " and ".join(f"`{titles[place]}`" for place in sorted(places))
            flag = advice(table, at | {role: min(places)}, required)
            raise InputError(f"In {table.file}, {rivals} could each be the {role} column. {flag}")
        if places:
            at[role] = places[0]
        elif role in required:
            raise InputError(f"{table.file} has no `{role}` column. {advice(table, at, required)}")
    return at


def spare_columns(table: "Table", at: Mapping[str, int]) -> list[int]:
    """Return the places of the columns that have no role, and that directcopy did not write."""
    ours = [*map(column_key, LABEL_TABLE)] if table.is_ours else []
    free = (place for place in range(len(table.keys)) if place not in at.values())
    return [place for place in free if table.keys[place] not in ("", *ours)]


def advice(table: "Table", at: Mapping[str, int], required: Sequence[str] = ()) -> str:
    """Return two sentences that list the table's columns and offer a --columns flag to correct."""
    at = {"path": table.likeliest_path(), **at}
    titled = {role: table.keys.index(role) for role in required if role in table.keys}
    at |= {role: place for role, place in titled.items() if role not in at and place not in at.values()}
    spare = spare_columns(table, at)
    at |= zip([role for role in required if role not in (*at, "label")], spare, strict=False)
    if "label" not in at and spare and spare[-1] not in at.values():
        at["label"] = spare[-1]
    flag = ",".join(f"{role}={table.header.cells[place]}" for role, place in at.items())
    titles = f"{', '.join(table.header.cells):.400}"
    return f"Its columns are {titles}. Say which is which, as in --columns {quote(flag)}"
