// Runs axe with the given options, and returns its violations.
//
// Measuring contrast is most of axe's time, and most text is painted like some other text.
// So it measures a few elements of each paint, and the rest only if those gave no verdict.
async (options) => {
  const FEW = 2;

  // Thousands of tokens share a few styles, and each rule would visit them. The text stays.
  const styles = new Set();
  for (const token of document.querySelectorAll(".highlight pre span")) {
    const block = token.closest(".highlight").parentElement;
    const style = [token.className, token.parentElement.tagName, block.className].join();
    if (styles.has(style)) token.replaceWith(...token.childNodes);
    styles.add(style);
  }
  document.body.normalize();

  const backdrops = new Map([[null, ""]]);
  const backdropOf = (element) => {
    if (!backdrops.has(element)) {
      const style = getComputedStyle(element);
      const layer = [
        style.backgroundColor, style.backgroundImage, style.opacity, style.position,
        style.filter, style.mixBlendMode,
      ].join();
      const isClear = layer === "rgba(0, 0, 0, 0),none,1,static,none,normal";
      backdrops.set(element, backdropOf(element.parentElement) + (isClear ? "" : layer));
    }
    return backdrops.get(element);
  };
  const paintOf = (element) => {
    const style = getComputedStyle(element);
    return [
      style.color, style.webkitTextFillColor, style.webkitTextStroke, style.textShadow,
      style.fontSize, style.fontWeight, backdropOf(element),
    ].join();
  };
  const hasText = (element) =>
    element.matches("input, select, textarea") ||
    [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
  // Axe gives no verdict on text that runs off the screen, so that comes last.
  const overflows = (element) =>
    element.getBoundingClientRect().right > innerWidth || element.scrollWidth > innerWidth;

  axe.setup();
  const texts = [...document.body.querySelectorAll("*")]
    .filter((element) => hasText(element) && axe.commons.dom.isVisibleOnScreen(element));
  axe.teardown();
  const { true: wide = [], false: narrow = [] } = Object.groupBy(texts, overflows);
  const paints = [...Map.groupBy([...narrow, ...wide], paintOf)];

  axe.configure({ rules: [{ id: "color-contrast", selector: "[data-measured]" }] });
  const run = async (measured, options) => {
    for (const element of measured) element.dataset.measured = "";
    const results = await axe.run({ ...options, elementRef: true, selectors: false });
    for (const element of measured) delete element.dataset.measured;
    return results;
  };
  const { passes, violations } = await run(paints.flatMap(([, all]) => all.slice(0, FEW)), options);
  const judged = new Set(
    [...passes, ...violations]
      .filter((rule) => rule.id === "color-contrast")
      .flatMap((rule) => rule.nodes.map((node) => paintOf(node.element))),
  );
  const rest = paints.flatMap(([paint, all]) => (judged.has(paint) ? [] : all.slice(FEW)));
  if (rest.length) violations.push(...(await run(rest, { runOnly: ["color-contrast"] })).violations);
  return violations;
}
