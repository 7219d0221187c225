// Draws the dispatch explorer from the answers that the build put into the page.
(() => {
  "use strict";

  const root = document.querySelector(".dispatch-explorer");
  const data = JSON.parse(root.querySelector("script").textContent);
  const keys = Object.values(data.choices).flat();
  let shown = ["CompositeImplicitAutograd"];

  function add(parent, tag, properties = {}) {
    return parent.appendChild(Object.assign(document.createElement(tag), properties));
  }

  // Lets a long key wrap between its words.
  function setKey(element, key) {
    element.replaceChildren();
    for (const word of key.split(/(?<=[a-z])(?=[A-Z][a-z])/)) {
      element.append(word);
      add(element, "wbr");
    }
  }

  const form = add(root, "form", { autocomplete: "off" }); // Or Back would tick boxes too.
  for (const [title, group] of Object.entries(data.choices)) {
    const fieldset = add(form, "fieldset");
    add(fieldset, "legend", { textContent: title });
    for (const key of group) {
      const label = add(fieldset, "label");
      add(label, "input", { type: "checkbox", value: key });
      setKey(add(label, "span"), key);
    }
  }
  const boxes = [...form.querySelectorAll("input")];
  const status = add(root, "p", { className: "status" });
  status.setAttribute("role", "status");

  function addTable(className, caption, headings, names) {
    const table = add(root, "table", { className });
    table.createCaption().textContent = caption;
    const head = table.createTHead().insertRow();
    for (const textContent of headings) add(head, "th", { textContent, scope: "col" });
    const body = table.createTBody();
    for (const name of names) {
      const row = body.insertRow();
      setKey(add(row, "th", { scope: "row" }), name);
      headings.slice(1).forEach(() => row.insertCell());
    }
    return body;
  }

  const calls = addTable(
    "calls", "The first kernel that a call runs", ["Tensor", "Kernel"], data.calls.tensors,
  );
  const body = addTable("keys", "The dispatch table", ["Key", "Kernel", "Why"], data.rows);
  const footer = add(root, "p", { className: "origin" });
  footer.append(`Answers from PyTorch ${data.torch}. In a shell: `);
  const command = add(footer, "code");

  function kind(key, source) {
    if (source === null || source === "ambiguous") return "failure";
    if (source === "fallback") return "fallback";
    return source === key ? "kernel" : "alias";
  }

  let previous = null;

  function draw(ticked) {
    const subset = ticked.reduce((bits, key) => bits | (1 << keys.indexOf(key)), 0);
    const outcomes = data.tables[subset].map((index) => data.outcomes[index]);
    const changed = data.rows.filter(
      (_, i) => previous !== null && previous[i][0] !== outcomes[i][0],
    );
    outcomes.forEach(([source, why], i) => {
      const row = body.rows[i];
      row.classList.toggle("changed", changed.includes(data.rows[i]));
      row.cells[1].className = kind(data.rows[i], source);
      setKey(row.cells[1], source ?? "empty");
      row.cells[2].textContent = why;
    });
    data.calls.results[data.calls.bySubset[subset]].forEach(([last, first], i) => {
      const cell = calls.rows[i].cells[1];
      const [one, other] = [last, first].map((key) => key ?? "none (the call fails)");
      const both =
        `${one}, if the implicit composite is registered last. If not, it can be ${other}`;
      setKey(cell, last === first ? one : both);
      cell.className = last && last === first ? "" : "failure";
    });
    status.textContent =
      previous === null
        ? "Tick a key to register a kernel under it."
        : `Changed: ${changed.join(", ") || "no row"}.`;
    command.textContent = `opsmith dispatch --register ${ticked.join(" ") || "KEY..."}`;
    previous = outcomes;
  }

  function show(wanted) {
    for (const box of boxes) box.checked = wanted.includes(box.value);
    shown = keys.filter((key) => wanted.includes(key));
    draw(shown);
  }

  // A link to a heading keeps the ticks, so each step of the history holds its own.
  function restore() {
    const listed = new URLSearchParams(location.hash.slice(1)).get("register");
    show(listed?.split(",") ?? history.state?.ticked ?? shown);
    history.replaceState({ ticked: shown }, "");
  }

  form.addEventListener("change", () => {
    show(boxes.filter((box) => box.checked).map((box) => box.value));
    history.replaceState({ ticked: shown }, "", `#register=${shown.join(",")}`);
  });
  addEventListener("hashchange", () => {
    restore();
    if (location.hash.startsWith("#register=")) root.scrollIntoView();
  });
  restore();
})();
