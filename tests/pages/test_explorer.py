import itertools
import random
import re

import pytest
import torch
from helpers import ROOT
from playwright.sync_api import expect

from opsmith.dispatch import explain

PAGE = "reference/dispatch-explorer.html"
IMPLICIT = "CompositeImplicitAutograd"


def box(page, key):
    return page.locator(f".dispatch-explorer input[value={key}]")


def rows(page):
    cells = page.locator(".dispatch-explorer .keys tbody tr").evaluate_all(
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


def really_run(keys, tensor):
    ran = []
    with torch.library._scoped_library("explored", "FRAGMENT") as library:
        library.define("op(Tensor x) -> Tensor")
        for key in keys:
            library.impl("op", lambda x, key=key: ran.append(key) or torch.ones(1), key)
        try:
            torch.ops.explored.op(tensor)
        except RuntimeError:
            return "none (the call fails)"
    return ran[0]


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_real_calls_run_what_it_shows_in_any_order(page, site_url):
    page.goto(site_url + PAGE)
    keys = page.locator(".dispatch-explorer input").evaluate_all(
        "boxes => boxes.map(box => box.value)"
    )
    draws = random.Random(0)
    orders = [*itertools.permutations(keys, 2)]
    orders += [draws.sample(keys, draws.randint(3, 7)) for _ in range(300)]
    shown = page.evaluate(
        """orders => orders.map(keys => {
            const form = document.querySelector(".dispatch-explorer form");
            for (const box of form.elements) box.checked = keys.includes(box.value);
            form.dispatchEvent(new Event("change"));
            return [...document.querySelectorAll(".calls td")].map(td => td.textContent);
        })""",
        orders,
    )
    one = torch.ones(1)
    tensors = one, one.to_sparse(), torch.nested.nested_tensor([one])
    for order, cells in zip(orders, shown, strict=True):
        for tensor, cell in zip(tensors, cells, strict=True):
            last, *first = re.split(", if the .* can be ", cell)
            allowed = [last]
            if first and order[-1] != IMPLICIT:
                allowed = first if len(order) == 2 else [last, *first]
            assert really_run(order, tensor) in allowed, (order, cell)


def test_back_restores_the_choice(page, site_url):
    page.goto(site_url + PAGE)
    page.get_by_role("link", name="A sparse kernel").click()
    expect(box(page, "SparseCPU")).to_be_checked()
    page.go_back()
    expect(box(page, "SparseCPU")).not_to_be_checked()
    assert_shows(page, [IMPLICIT])

    box(page, "XLA").check()
    page.evaluate("location.hash = 'things-to-try'")
    page.locator("article a[href$='alias_keys.html']").click()
    page.wait_for_url("**/alias_keys.html")
    page.go_back()
    expect(box(page, "XLA")).to_be_checked()
    assert_shows(page, ["XLA", IMPLICIT])


def test_it_works_from_a_file_with_no_network(browser, site_url):
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto((ROOT / "_build/html" / PAGE).as_uri())
        box(page, "XLA").check()
        assert_shows(page, ["XLA", IMPLICIT])


def test_other_pages_do_not_load_it():
    assert "dispatch-explorer.js" not in (ROOT / "_build/html/index.html").read_text()
