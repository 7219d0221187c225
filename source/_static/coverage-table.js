// Show the rows that have every word: within their name, or as a whole word of a cell.
for (const box of document.querySelectorAll(".coverage-table")) {
  const input = box.querySelector("input");
  const rows = [...box.querySelectorAll("tbody tr")];
  const ways = new Set(["no", "rewrite", "kernel"]);
  input.parentElement.hidden = false;
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().replaceAll("torch.", "").split(/\s+/);
    for (const row of rows) {
      const cells = [...row.cells].map((cell) => cell.textContent.toLowerCase());
      const has = (word) =>
        cells.some((cell) => (ways.has(word) ? cell === word : cell.includes(word)));
      row.hidden = !words.every(has);
    }
    const count = rows.filter((row) => !row.hidden).length;
    box.querySelector("[role=status]").textContent = `${count} of ${rows.length} rows`;
  });
}
