import random

from helpers import ROOT
from playwright.sync_api import expect

from opsmith.dispatch import explain

PAGE = "reference/dispatch-explorer.html"
IMPLICIT = "CompositeImplicitAutograd"


def box(page, key):
    return page.locator(f".dispatch-explorer input[value={key}]")


def rows(page):
    cells = page.locator(".dispatch-explorer tbody tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    )
    assert len(cells) > 10
    return {key: (source, why) for key, source, why in cells}


def assert_shows(page, keys):
    table, shown = explain(register=keys), rows(page)
    assert shown == {
        key: (table[key].source or "empty", table[key].why) for key in shown
    }


def test_ticking_changes_the_table_and_marks_what_changed(page, site_url):
    page.goto(site_url + PAGE)
    assert rows(page)["AutogradCPU"][0] == IMPLICIT

    page.get_by_label("CPU", exact=True).check()
    source, why = rows(page)["AutogradCPU"]
    assert source == "fallback" and "because of the CPU kernel" in why
    expect(page.locator(".changed th")).to_have_text(["AutogradCPU", "CPU"])
    expect(page.get_by_role("status")).to_have_text("Changed: AutogradCPU, CPU.")
    expect(page.locator(".origin code")).to_contain_text(f"--register CPU {IMPLICIT}")


def test_a_random_walk_over_every_box_agrees_with_the_tool(page, site_url):
    page.goto(site_url + PAGE)
    keys = page.locator(".dispatch-explorer input").evaluate_all(
        "boxes => boxes.map(box => box.value)"
    )
    assert len(keys) >= 10
    ticked = {IMPLICIT}
    for key in random.Random(0).sample(keys * 3, len(keys) * 3):
        box(page, key).click()
        ticked ^= {key}
        assert_shows(page, sorted(ticked, key=keys.index))
        assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_the_address_holds_the_choice(page, site_url):
    page.goto(f"{site_url}{PAGE}#register=CUDA,<b>nonsense")
    assert_shows(page, ["CUDA"])

    box(page, "Autograd").press("Space")
    page.reload()
    assert_shows(page, ["CUDA", "Autograd"])

    page.get_by_role("link", name="A sparse kernel").click()
    expect(box(page, "SparseCPU")).to_be_checked()
    assert rows(page)["AutogradOther"][0] == "ambiguous"


def test_it_works_from_a_file_with_no_network(browser, site_url):
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto((ROOT / "_build/html" / PAGE).as_uri())
        box(page, "XLA").check()
        assert_shows(page, ["XLA", IMPLICIT])


def test_other_pages_do_not_load_it():
    assert "dispatch-explorer.js" not in (ROOT / "_build/html/index.html").read_text()
