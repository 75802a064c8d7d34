"""The tree has the shape that docs/architecture.md gives it."""

import graphlib
import os
import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SUFFIXES = (".c", ".h", ".cu", ".cuh", ".cpp", ".hpp")

# A folder includes only those before it.
LIBRARY = "base io comm ir ops backend passes plan exec models config weights data job train selftest"
PROGRAM = "records verdict report frame suites jobscript compat commands"
ORDER = [
    "include/convoy",
    *(f"src/{name}" for name in LIBRARY.split()),
    *(f"app/{name}" for name in PROGRAM.split()),
    "examples",
]
# These may use less than that.
CLIENTS = {"app/": ("include/", "src/base/", "src/io/", "app/"), "examples/": ("include/",)}
# The order of subfolders, where they have one. The parent's own files may lie on either side of them.
SUBFOLDERS = {"src/plan": ["lower", "step", "search"], "src/data": ["image", "index", "stream", "prepare"]}


def read_sources():
    files = (file for top in ("include", "src", "app", "examples") for file in (ROOT / top).rglob("*"))
    return {
        file.relative_to(ROOT).as_posix(): re.sub(r"/\*.*?\*/", "", file.read_text(), flags=re.DOTALL)
        for file in sorted(files)
        if file.suffix in SUFFIXES
    }


def list_includes(sources):
    """Pairs of a file and a header of ours that it includes, however that was spelled."""
    for file, text in sources.items():
        for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', text, re.MULTILINE):
            places = (Path(file).parent, "src", "app", "include")
            headers = (os.path.normpath(f"{place}/{name}") for place in places)
            if header := next((header for header in headers if header in sources), None):
                yield file, header


def folder_of(file):
    return next((folder for folder in ORDER if file.startswith(f"{folder}/")), None)


def rank_of_subfolder(file):
    names = SUBFOLDERS.get(folder_of(file), [])
    name = file.split("/")[2]
    return names.index(name) if name in names else None


def breaks_order(file, header):
    if any(file.startswith(top) and not header.startswith(open_) for top, open_ in CLIENTS.items()):
        return True
    if not folder_of(file) or not folder_of(header):
        return True
    if folder_of(file) != folder_of(header):
        return ORDER.index(folder_of(header)) > ORDER.index(folder_of(file))
    ranks = rank_of_subfolder(file), rank_of_subfolder(header)
    return None not in ranks and ranks[0] < ranks[1]


def find_circles(includes, unit_of):
    """Lists circles among the units that files belong to, until none is left."""
    needs, circles = defaultdict(set), []
    for file, header in includes:
        if unit_of(file) != unit_of(header):
            needs[unit_of(file)].add(unit_of(header))
    while True:
        try:
            graphlib.TopologicalSorter(needs).prepare()
            return circles
        except graphlib.CycleError as error:
            circle = error.args[1]
            circles.append(" includes ".join(reversed(circle)))
            needs[circle[1]].remove(circle[0])


def module_of(file):
    """A source file and its header are one."""
    return os.path.splitext(file)[0]


def subfolder_of(file):
    """A subfolder is one; the files beside it count singly."""
    parts = file.split("/")
    return "/".join(parts[:3]) if len(parts) > 3 else module_of(file)


def list_type_names(text):
    """What typedefs and struct bodies define. `typedef struct A A;` only announces A."""
    yield from re.findall(r"^(?:struct|union) (\w+) \{", text, re.MULTILINE)
    while text != (text := re.sub(r"\{[^{}]*\}", "@", text)):
        pass
    for body in re.findall(r"^typedef ([^;]*);", text, re.MULTILINE):
        if not re.fullmatch(r"(struct|union) (\w+) \2", body):
            body = re.sub(r"__attribute__.*|CVY_ARRAY|\[.*\]", "", body)
            function = re.search(r"\(\*(\w+)\)|(\w+)\([^()]*\)$", body)
            yield function[1] or function[2] if function else re.findall(r"\w+", body)[-1]


def find_names_with_two_meanings(sources):
    """The vector headers define the same types, one for each instruction set."""
    homes = defaultdict(set)
    for file, text in sources.items():
        for name in list_type_names(text):
            homes[name].add(re.sub(r"/vec/\w+\.h$", "/vec/*.h", file))
    return {name: sorted(files) for name, files in homes.items() if len(files) > 1}


SOURCES = read_sources()
INCLUDES = list(list_includes(SOURCES))


def test_every_file_has_a_place_in_the_order():
    assert [file for file in SOURCES if not folder_of(file)] == []


def test_every_folder_has_its_own_build_file():
    assert [folder for folder in ORDER[1:] if not (ROOT / folder / "CMakeLists.txt").is_file()] == []


def test_a_folder_includes_only_those_before_it():
    assert [f"{file} includes {header}" for file, header in INCLUDES if breaks_order(file, header)] == []


def test_no_files_include_each_other_in_a_circle():
    assert find_circles(INCLUDES, module_of) == []


def test_no_subfolders_include_each_other_in_a_circle():
    assert find_circles(INCLUDES, subfolder_of) == []


def test_a_type_name_has_one_meaning():
    assert find_names_with_two_meanings(SOURCES) == {}


def test_the_rules_catch_a_tree_that_breaks_them():
    sources = {
        "src/plan/lower/a.c": '#include "../search/b.h"\ntypedef struct {\n struct { int i; } j;\n} Job;',
        "src/plan/lower/a.h": "",
        "src/plan/search/b.h": '#include "plan/lower/a.h"\n#include "exec/c.h"',
        "src/exec/c.h": "typedef struct Job Job;",
        "app/frame/d.c": "#include <exec/c.h>\ntypedef int (*Job)(void);",
    }
    includes = list(list_includes(sources))
    assert [Path(file).name for file, header in includes if breaks_order(file, header)] == [
        "a.c",
        "b.h",
        "d.c",
    ]
    assert len(find_circles(includes, module_of)) == len(find_circles(includes, subfolder_of)) == 1
    assert find_names_with_two_meanings(sources) == {"Job": ["app/frame/d.c", "src/plan/lower/a.c"]}
