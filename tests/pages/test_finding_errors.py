"""A pasted message leads to its entry, whatever the reader's own names are."""

import re
from urllib.parse import quote

import pytest
from bs4 import BeautifulSoup
from helpers import ROOT
from playwright.sync_api import expect

ERRORS = "tutorials/troubleshooting/errors.html"
#: Their symptoms are whatever the reader's own code says.
IN_THE_READERS_WORDS = {
    *("sample-refused", "shape-unchecked", "argument-unchecked"),
    *("fake-error", "lowering-error", "kernel-throws"),
}


def shown_messages():
    """Yield each message that the build provoked, with the sections that it is in."""
    for page in (ERRORS, "tutorials/troubleshooting/inputs_and_files.html"):
        html = (ROOT / "_build/html" / page).read_text(encoding="utf-8")
        for output in BeautifulSoup(html, "html.parser").select(".sphx-glr-script-out"):
            text = output.get_text()
            symptom = re.match(r"Symptom: (.*?)\nCause: ", text, re.DOTALL)
            sections = [section["id"] for section in output.find_parents("section")]
            if symptom and sections[0] not in IN_THE_READERS_WORDS:
                yield symptom[1], sections
            elif re.search(r"^(Runtime|SpecViolation)Error: ", text, re.MULTILINE):
                yield text, sections


def found_for(page, messages):
    return page.evaluate(
        """messages => messages.map(message => {
            const box = document.querySelector(".error-finder textarea");
            box.value = message;
            box.dispatchEvent(new Event("input"));
            return [...document.querySelectorAll(".known-errors a")].map(a => a.hash.slice(1));
        })""",
        messages,
    )


def test_every_message_on_the_page_finds_its_entry_under_other_names(page, site_url):
    page.goto(site_url + ERRORS)
    shown = list(shown_messages())
    assert len(shown) > 35
    renamed = [
        text.replace("my_ops", "mylib").replace("scaled_add", "foo")
        for text, _ in shown
    ]
    lost = [
        (text, found)
        for (text, sections), found in zip(shown, found_for(page, renamed), strict=True)
        if not set(found[:3]) & set(sections)
    ]
    assert lost == []


def test_other_text_finds_nothing(page, site_url):
    page.goto(site_url + ERRORS)
    texts = ["", "kernel", "error", "<img src=x>", "an object at 0x14f3c0", "sort.out"]
    assert found_for(page, texts) == [[]] * len(texts)


#: What the entries with these headings show: the message, and the fix.
SHOWN = {
    "Missing out variants": ("Missing out variants", '+      "scaled_add.out('),
    "Kernel not found": ("error: 0x:14", '"scaled_add.out"'),
    "undefined-symbol": ("OSError: undefined symbol", "core/scaled_add.cpp"),
}


@pytest.mark.parametrize(
    ("query", "heading"),
    [
        ("Missing out variants: {'mylib::foo'}", "Missing out variants"),
        ("kernel 'mylib::foo.out' not found", "Kernel not found"),
        ("Missing out variants", "Missing out variants"),
        ("undefined symbol", "undefined-symbol"),
        ("0x14", "Kernel not found"),
        ("Failed to load method forward, error: 0x:14", "Kernel not found"),
        ("libfoo.so: undefined symbol: _ZN5mylib3fooEv", "undefined-symbol"),
        ("not in Core ATen opset", "Not in Core ATen opset"),
        ("Backend CoreMLBackend is not registered.", "missing-backend"),
        ("Backend is not registered", "missing-backend"),
        ("0x12", "error 0x12"),
        (
            "Input 1 of method 'go' has dtype Long but the method expects Int",
            "wrong dtype",
        ),
        (
            "Input 0 of method 'go' has rank 3, but the method expects rank 4",
            "wrong dtype",
        ),
        ("0x23", "error 0x23"),
        ("forward failed: Error::NotSupported", "unbounded-size"),
        ("forward failed: Error::NotFound", "missing-backend"),
        ("dimension 0 of input 1 (ids) must be 2 to 32, got 33", "beyond the bound"),
    ],
)
def test_a_search_for_an_error_lands_on_its_entry(page, site_url, query, heading):
    page.emulate_media(reduced_motion="reduce")
    page.goto(f"{site_url}search.html?q={quote(query)}")
    page.locator("[role=main] li a").first.click()
    title = page.locator("h2, h3", has_text=heading).first
    expect(title).to_be_in_viewport()
    if heading in SHOWN:
        entry, (message, fix) = title.locator(".."), SHOWN[heading]
        assert message in "".join(
            entry.locator(".sphx-glr-script-out").all_inner_texts()
        )
        assert fix in "".join(entry.locator(".edit").all_inner_texts())
