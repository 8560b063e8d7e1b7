"""What makes a page hard to use: by axe-core, on a phone, and by keyboard alone."""

import asyncio
from pathlib import Path

AXE = Path(__file__).parents[1] / "node/node_modules/axe-core/axe.min.js"
PHONE = {"width": 390, "height": 844}
# An open dialog or menu is checked alone, since the page behind it has been.
OPEN = "dialog[open], :popover-open"

# Dark mode changes nothing but colours, so only the rules about colours are run again.
VIOLATIONS = """async ([look, open]) => {
  const runOnly = look == "dark" ? ["color-contrast", "link-in-text-block"] : undefined;
  const options = {resultTypes: ["violations"], runOnly, selectors: false};
  const root = document.querySelector(open);
  const {violations} = await axe.run(root ?? document, options);
  const found = violations
    .filter(({impact}) => ["serious", "critical"].includes(impact))
    .flatMap(({id, nodes}) => nodes.slice(0, 3).map(({html}) => `${id}: ${html.slice(0, 200)}`));
  const spill = root
    ? Math.max(root.scrollWidth - root.clientWidth, root.getBoundingClientRect().right - innerWidth)
    : document.documentElement.scrollWidth - innerWidth;
  return spill > 0 ? [...found, `${spill} px wider than the window`] : found;
}"""

# Notes how each control looks at rest, and compares that when the Tab key reaches it.
WATCH_FOCUS = """open => {
  const root = document.querySelector(open) ?? document.body;
  const kinds = "a[href], button, input, select, textarea, summary, [tabindex='0'], [role=button]";
  const unused = ":disabled, .visually-hidden[tabindex='-1']";  // the latter lets Enter submit
  const usable = it => it.checkVisibility({visibilityProperty: true}) && !it.matches(unused);
  const controls = [...root.querySelectorAll(kinds)].filter(usable);
  const ring = it => [it, it.parentElement, it.parentElement.parentElement].map(part => {
    const {outlineStyle, outlineWidth, boxShadow} = getComputedStyle(part);
    const outline = outlineStyle != "none" && parseFloat(outlineWidth) ? outlineWidth : "";
    return part == it && getComputedStyle(it).opacity == 0 ? "" : outline + boxShadow;
  }).join();
  const stop = it => it.type == "radio" ? it.name : it;  // arrow keys move within a group
  const tell = (fault, it) => `${fault}: ${it.outerHTML.slice(0, 200)}`;

  const start = document.createElement("span");
  start.tabIndex = -1;
  root.prepend(start);
  start.focus();
  const atRest = new Map(controls.map(it => [it, ring(it)]));
  const waiting = new Map(controls.map(it => [stop(it), it]));
  const faults = [];
  const check = () => {
    const it = document.activeElement;
    if (!atRest.has(it) || !waiting.delete(stop(it))) return;
    const box = it.getClientRects()[0];
    if (ring(it) == atRest.get(it)) faults.push(tell("no visible focus", it));
    if (box.bottom <= 0 || box.top >= innerHeight || box.right <= 0 || box.left >= innerWidth)
      faults.push(tell("focused out of sight", it));
  };
  removeEventListener("keydown", window.keyboardWalk?.check, true);
  addEventListener("keydown", check, true);
  const left = () => [...waiting.values()].filter(usable);  // a live page may have dropped some
  window.keyboardWalk = {
    check,
    left: () => (check(), left().length),
    faults: () => [...faults, ...left().map(it => tell("Tab does not reach", it))],
  };
}"""
# Names what each visible button opens. The same dialog for another person or row has the same name.
OPENERS = r"""buttons => buttons.map(it => {
  const opened = document.getElementById(it.dataset.open ?? it.getAttribute("popovertarget"));
  const action = opened.querySelector("form")?.getAttribute("action") ?? "";
  const parts = action.split("?")[0].split("/");
  const links = opened.popover ? opened.querySelector("[href^='/admin']") != null : "";
  const name = `${it.textContent.trim()} ${parts[2] ?? ""} ${parts.at(-1)} ${links}`;
  return it.checkVisibility() && !it.disabled && name.replace(/\w*\d\w*/g, "").trim();
})"""
SPARE_PRESSES = 30  # for stops that are not controls: scrolling regions, the parts of a date


async def colours(page):
    """Shows the page in light and in dark, and yields the name of each."""
    for scheme in ("light", "dark"):
        await page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
        yield scheme
    await page.emulate_media(color_scheme="light")


async def looks(page):
    """Shows the page in light, in dark and on a phone, and yields the name of each."""
    size = page.viewport_size
    async for scheme in colours(page):
        yield scheme
    await page.set_viewport_size(PHONE)
    yield "phone"
    await page.set_viewport_size(size)


async def violations(page, look):
    """The serious findings of axe-core, and any sideways scrolling."""
    if not await page.evaluate("'axe' in window"):
        await page.evaluate(AXE.read_text())
    return await page.evaluate(VIOLATIONS, [look, OPEN])


async def keyboard_faults(page):
    """Presses Tab through the page. Names each control that is skipped or shows no focus."""
    await page.evaluate(WATCH_FOCUS, OPEN)
    left = await page.evaluate("keyboardWalk.left()")
    presses = left + SPARE_PRESSES
    while left and presses > 0:
        # As if the key were held down, which spares the browser a frame for each stop.
        await asyncio.gather(*(page.keyboard.down("Tab") for _ in range(left)))
        await page.keyboard.up("Tab")
        presses -= left
        left = await page.evaluate("keyboardWalk.left()")
    return await page.evaluate("keyboardWalk.faults()")


async def opened_by_keyboard(page, selector, seen, faults):
    """Opens each dialog or menu whose name is not in `seen`, and yields that name while it is open.

    Enter must open it and lead into it, and Escape must close it and lead back to its button.
    """

    async def holds(condition):
        return await button.evaluate(f"(button, open) => Boolean({condition})", OPEN)

    buttons = page.locator(selector)
    for number, name in enumerate(await buttons.evaluate_all(OPENERS)):
        if not name or name in seen:
            continue
        seen.add(name)
        await (button := buttons.nth(number)).press("Enter")
        if not await holds("document.querySelector(open)"):
            faults.append(f"Enter does not open: {name}")
            continue
        if await holds("document.activeElement == button"):  # a menu leaves the focus where it was
            await page.keyboard.press("Tab")
        if not await holds("document.activeElement.closest(open)"):
            faults.append(f"the focus stays outside: {name}")
        yield name
        await page.keyboard.press("Escape")
        if await holds("document.querySelector(open)"):
            faults.append(f"Escape does not close: {name}")
            return
        if not await holds("document.activeElement == button"):
            faults.append(f"the focus does not come back: {name}")
