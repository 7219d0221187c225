// Matches a pasted message against SYMPTOMS, which the build put into the page.
(() => {
  "use strict";

  const MOST = 4;

  // Only the words count, so neither quotes nor a terminal's line breaks matter.
  function words(text) {
    const plain = text.toLowerCase().replaceAll("0x:", "0x");
    return ` ${(plain.match(/0x[\da-f]+|[a-z]+|\d+/g) ?? []).join(" ")} `;
  }

  // How many characters agree. A long message outranks an error code that many share.
  function agreement(pasted, message) {
    const parts = message.split("…").map(words);
    let from = 0;
    for (const part of parts) {
      const at = pasted.indexOf(part, from);
      if (at < 0) {
        const isFragment = pasted.length > 9 && words(message).includes(pasted);
        return isFragment ? pasted.length / 2 : 0;
      }
      from = at + part.length - 1;
    }
    return parts.join("").length;
  }

  function matches(text) {
    const pasted = words(text);
    const score = ({ messages }) =>
      messages.reduce((sum, message) => sum + agreement(pasted, message), 0);
    return SYMPTOMS.map((entry) => [score(entry), entry])
      .filter(([points]) => points > 0)
      .sort(([a], [b]) => b - a)
      .slice(0, MOST)
      .map(([, entry]) => entry);
  }

  function make(tag, properties, ...children) {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  }

  function list(entries) {
    const items = entries.map(({ page, anchor, title, lead }) =>
      make("li", {}, make("a", { href: `${page}#${anchor}` }, title), make("p", {}, lead)),
    );
    return make("ul", { className: "known-errors" }, ...items);
  }

  const finder = document.querySelector(".error-finder");
  if (finder) {
    const box = make("textarea", { rows: 3, spellcheck: false });
    const answer = make("div", { role: "status" });
    finder.replaceChildren(make("label", {}, "Paste your error message", box), answer);
    const update = () => {
      const found = matches(box.value);
      const nothing = box.value.trim() && "No entry has that message. Try the table below.";
      answer.replaceChildren(found.length ? list(found) : nothing);
    };
    box.addEventListener("input", update);
    return;
  }

  const found = matches(new URLSearchParams(location.search).get("q") ?? "");
  if (found.length) {
    const results = document.getElementById("search-results");
    results.before(make("h2", {}, "Known errors with that message"), list(found));
    results.classList.add("after-known-errors");
  }
})();
