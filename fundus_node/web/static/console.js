// Every page works without this but for the views; it adds keys, and word of new flags.
const all = (selector) => [...document.querySelectorAll(selector)];

document.addEventListener("keydown", (event) => {
  const typing = event.target.closest("input, select, textarea");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase();
  const step = { j: 1, k: -1 }[key];
  if (step) {
    const rows = all("a.row");
    rows[Math.max(rows.indexOf(document.activeElement) + step, 0)]?.focus();
  } else if (!event.repeat) {  // a held key must not decide one case after another
    all("[data-key]").find((control) => control.dataset.key === key)?.click();
  }
});

for (const button of all("[data-view]")) {
  button.addEventListener("click", () => {
    for (const other of all("[data-view]")) other.setAttribute("aria-pressed", other === button);
    for (const picture of all(".photographs img")) {
      picture.src = new URL(`${button.dataset.view}.jpg`, picture.src);
    }
  });
}

// A second press would only be told that someone was first.
for (const form of all("form[method=post]")) {
  form.addEventListener("submit", (event) => {
    if (form.dataset.sent) event.preventDefault();
    form.dataset.sent = "yes";
  });
}

const { pulse, latest } = document.body.dataset;
const title = document.title;
if (pulse) {
  setInterval(async () => {
    const answer = await fetch(pulse).catch(() => null);
    // An unattended screen should not go on showing a patient.
    if (answer?.status === 401) location.replace(location.pathname);
    if (!answer?.ok || latest === undefined) return;
    const now = await answer.json();
    const fresh = now.latest > Number(latest);
    document.getElementById("news").hidden = !fresh;
    document.title = fresh ? `▲ New flag · ${title}` : title;
  }, 3000);
}
