// <approval-card approval="ID"> draws itself, posts decisions, and follows the call to its end.
// Each state that it draws is announced by a bubbling "approval-state" event: {id, state}.
import { post, showFailure } from "../../static/js/post.js";
import { fromLocal, toLocal } from "../../static/js/time.js";
import { poll, read } from "./polling.js";

const UNDER_WAY = ["pending", "approved", "running"];

class ApprovalCard extends HTMLElement {
  #stopPolling;
  #ticking;
  #draws = 0;

  constructor() {
    super();
    this.addEventListener("submit", (event) => this.#decide(event));
    // Enter in the reason must deny, though the form's first button approves.
    this.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.target.name !== "reason") return;
      event.preventDefault();
      this.querySelector("[formaction$='/deny']").click();
    });
    // While the arguments are being edited, the only way to approve is with the edits.
    this.addEventListener("toggle", ({ target }) => {
      if (target.matches(".edit")) for (const button of this.querySelectorAll("[data-unedited]")) button.hidden = target.open;
    }, true);
    this.addEventListener("click", ({ target }) => {
      const address = target.closest("[data-visit]")?.dataset.visit;
      if (address) open(address, "_blank", "noopener,noreferrer");
    });
  }

  get #path() {
    return `/approvals/${encodeURIComponent(this.getAttribute("approval"))}`;
  }

  get state() {
    return this.querySelector(".approval")?.dataset.state;
  }

  connectedCallback() {
    if (this.state) this.#drawn();
    this.#stopPolling = poll(`${this.#path}/state`, 1500, async (answer) => {
      if (JSON.parse(answer).state !== this.state) await this.#draw();
      if (this.state && !UNDER_WAY.includes(this.state)) this.#stopPolling();
    });
  }

  disconnectedCallback() {
    this.#stopPolling();
    clearInterval(this.#ticking);
  }

  async #draw() {
    const draw = ++this.#draws;
    const html = await read(`${this.#path}/card`);
    if (!html || draw !== this.#draws) return;
    const [before, hadFocus] = [this.state, this.contains(document.activeElement)];
    this.innerHTML = html;
    this.#drawn();
    if (hadFocus) this.firstElementChild.focus({ preventScroll: true });
    if (this.state === before) return;
    const detail = { id: this.getAttribute("approval"), state: this.state };
    this.dispatchEvent(new CustomEvent("approval-state", { bubbles: true, detail }));
  }

  #drawn() {
    for (const input of this.querySelectorAll("[data-moment]")) {
      const moment = new Date(input.dataset.moment);
      if (!Number.isNaN(moment.getTime())) input.value = toLocal(moment);
    }
    clearInterval(this.#ticking);
    const countdown = this.querySelector("[data-seconds-left]");
    if (!countdown) return;
    const end = Date.now() + countdown.dataset.secondsLeft * 1000;
    this.#ticking = setInterval(() => {
      const left = Math.max(0, Math.round((end - Date.now()) / 1000));
      countdown.lastElementChild.textContent = `${Math.floor(left / 60)}:${`${left % 60}`.padStart(2, "0")}`;
    }, 1000);
  }

  async #decide(event) {
    event.preventDefault();
    const form = event.target;
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    const fields = new FormData(form, event.submitter);
    for (const { name, value } of form.querySelectorAll("[type=datetime-local]")) {
      if (value) fields.set(name, fromLocal(value).toISOString());
    }
    try {
      await post(event.submitter?.getAttribute("formaction") ?? form.action, fields);
      await this.#draw();
    } catch (error) {
      showFailure(form.querySelector("[data-refusal]"), error);
    }
    form.ariaBusy = null;
  }
}

customElements.define("approval-card", ApprovalCard);
