import pytest
from helpers import replace, write

pytestmark = pytest.mark.slow


def listing(file, *options):
    return (
        "\n   ".join([f"\n.. literalinclude:: /../cpp/adder/{file}", *options]) + "\n"
    )


def append(path, text):
    path.write_text(path.read_text() + text)


def test_a_region_shows_its_lines_and_no_markers(site):
    site.passes(strict=1)
    page = site.page("adding")
    listing, _, folded = page.partition('<details class="includes">')
    assert "kOffset" in listing
    assert "cstdio" not in listing and "cstdio" in folded.partition("</details>")[0]
    assert "begin:" not in page


def test_bad_regions_fail_every_build(site):
    write(
        site.cpp.with_name("odd.cpp"),
        """
        // begin: empty
        // end: empty
        // begin: blank

        // end: blank
        // begin: twice
        // begin: twice
        int a;
        // end: twice
        // end: backwards
        // begin: backwards
        // begin: open
        """,
    )
    faults = {
        listing("odd.cpp", ":region: absent"): "'begin: absent' is missing",
        listing("odd.cpp", ":region: open"): "'end: open' is missing",
        listing("odd.cpp", ":region: empty"): "region 'empty' is empty",
        listing("odd.cpp", ":region: blank"): "the listing is empty",
        listing("odd.cpp", ":region: twice"): "ambiguous: it matches lines 6, 7",
        listing("odd.cpp", ":region: backwards"): "ends before it begins",
        listing(
            "add.cpp", ":start-after: begin: add"
        ): "ambiguous: it matches lines 3, 5",
        listing("add.cpp", ":end-before: nowhere"): "end-before 'nowhere' is missing",
        listing("gone.cpp"): "gone.cpp: the file cannot be read",
    }
    append(site.index, "".join(faults))
    for _ in range(2):
        log = site.fails().log
        for message in faults.values():
            assert message in log


def test_an_ordinary_warning_also_fails_every_build(site):
    append(site.index, "\nSee :doc:`nowhere`.\n")
    for _ in range(2):
        assert "unknown document" in site.fails().log


def test_a_strict_build_fails_for_cpp_that_nothing_compiled(site):
    write(site.cpp.with_name("spare.cpp"), "int spare();\n")
    append(site.index, listing("offset.h") + listing("spare.cpp"))
    append(site.index, "\n.. code-block:: cpp\n\n   int typed();\n")
    site.passes()
    site.passes(strict=1, only="adding")

    log = site.fails(strict=1).log
    assert "lists cpp/adder/spare.cpp, which no tutorial compiled" in log
    assert "C++ is typed into the page" in log
    assert "offset.h, which" not in log


def test_a_target_that_was_not_built_does_not_count_as_compiled(site):
    write(site.cpp.with_name("spare.cpp"), "int spare();\n")
    append(site.cpp.with_name("CMakeLists.txt"), "add_library(spare spare.cpp)\n")
    append(site.index, listing("spare.cpp"))
    site.passes(strict=1)
    replace(site.script, ").path(", ", targets=['adder']).path(")
    assert "spare.cpp, which no tutorial compiled" in site.fails(strict=1).log
