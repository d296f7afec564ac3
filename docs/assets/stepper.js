// Steps through a machine. The page holds a button for every step; only those that leave the state are shown.
for (const machine of document.querySelectorAll(".machine")) {
  const trail = machine.querySelector(".trail");
  const steps = [...machine.querySelectorAll(".triggers button")];

  function take({ trigger, to }) {
    machine.dataset.state = to;
    for (const part of machine.querySelectorAll("svg g")) {
      part.classList.toggle("current", part.classList.contains(`is-${to}`) || part.classList.contains(`from-${to}`));
    }
    for (const step of steps) step.hidden = step.dataset.from !== to;
    const state = document.createElement("code");
    state.textContent = to;
    if (trigger) trail.append(` ${trigger} → `, state);
    else trail.replaceChildren(state);
    if (steps.every((step) => step.hidden)) trail.append(" is terminal.");
  }

  machine.addEventListener("click", ({ target }) => {
    const button = target.closest("button");
    if (!button) return;
    take(button.dataset);
    // The button that had the focus may be hidden now.
    machine.querySelector("button:not([hidden])").focus({ preventScroll: true });
  });
  take(machine.querySelector(".restart button").dataset);
}
