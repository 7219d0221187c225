// Describes what a reader with a phone could not see or tap.
() => {
  const all = (selector) => [...document.querySelectorAll(`article :is(${selector})`)]
    .filter((element) => element.checkVisibility());
  const scrolls = (element) => element.scrollWidth > element.clientWidth + 1;
  const start = (element) => element.textContent.trim().replace(/\s+/g, " ").slice(0, 60);

  const losesItsName = (wrapper) => {
    const name = wrapper.querySelector("tbody tr > :first-child");
    wrapper.scrollLeft = wrapper.scrollWidth;
    const [cell, frame] = [name, wrapper].map((each) => each.getBoundingClientRect());
    wrapper.scrollLeft = 0;
    return cell.left < frame.left - 1 || cell.width > 0.6 * frame.width;
  };
  const isHardToTap = (button) =>
    Math.min(button.offsetWidth, button.offsetHeight) < 40 ||
    getComputedStyle(button).opacity !== "1";

  const faults = {
    "does not wrap": all(".edit pre, .command pre, .sphx-glr-script-out pre").filter(scrolls),
    "hides a column": all(".figures .table-wrapper, .cell-html:has(> table)").filter(scrolls),
    "loses its rows' names": all(".table-wrapper").filter(scrolls).filter(losesItsName),
    "is hard to tap": all("button.copybtn").filter(isHardToTap),
  };
  return Object.entries(faults).flatMap(([fault, elements]) =>
    elements.map((element) => `${fault}: ${start(element)}`),
  );
}
