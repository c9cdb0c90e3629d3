/** A long list that the console filters and pages, so that the page holds only a few rows. */

import { h } from "./dom.js";
import { number } from "./format.js";
import { icon } from "./icons.js";
import { empty } from "./parts.js";
import { refresh } from "./updates.js";

/** @typedef {import("./dom.js").Item} Item */

/** @template Row */
export class Listing {
  /** @type {Reading<Page<Row>>} */
  reading = { state: "pending" };
  #filter = "";
  #offset = 0;
  #loads = 0;
  #read;

  /** @param {(selection: { filter: string, offset: number }) => Promise<Reading<Page<Row>>>} read */
  constructor(read) {
    this.#read = read;
  }

  /** @param {string} filter */
  open(filter) {
    this.reading = { state: "pending" };
    this.#select(filter, 0);
  }

  async load() {
    const load = ++this.#loads;
    const reading = await this.#read({ filter: this.#filter, offset: this.#offset });
    if (load === this.#loads) this.reading = reading;
  }

  get filter() {
    return this.#filter;
  }

  /** @param {string} label */
  search(label) {
    /** @param {Event} event */
    const oninput = (event) => {
      this.#select(/** @type {HTMLInputElement} */ (event.target).value, 0);
      refresh();
    };
    return searchField(label, this.#filter, oninput);
  }

  /**
   * @param {Page<Row>} page
   * @param {Item} ifNone
   * @param {(rows: Row[]) => Item} drawRows
   */
  draw(page, ifNone, drawRows) {
    if (page.total === 0) return [ifNone];
    if (page.matching === 0) return [empty("Nothing matches", "Shorten the filter, or clear it.")];
    return [drawRows(page.rows), page.matching > page.size && this.#pager(page)];
  }

  /**
   * @param {string} filter
   * @param {number} offset
   */
  #select(filter, offset) {
    this.#filter = filter;
    this.#offset = offset;
  }

  /** @param {Page<Row>} page */
  #pager({ offset, size, matching, rows }) {
    /**
     * @param {string} label
     * @param {number} to
     */
    const turn = (label, to) => {
      const exists = to >= 0 && to < matching;
      const onclick = () => {
        if (exists) this.#select(this.#filter, to);
        refresh();
      };
      return h("button", { type: "button", "aria-disabled": !exists, onclick }, label);
    };
    const place = `${number(offset + 1)} to ${number(offset + rows.length)} of ${number(matching)}`;
    const buttons = [turn("Previous", offset - size), turn("Next", offset + size)];
    return h("div", { class: "pager" }, h("span", {}, place), buttons);
  }
}

/**
 * @param {string} label
 * @param {string} value
 * @param {(event: Event) => void} oninput
 */
export function searchField(label, value, oninput) {
  const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false", maxlength: 256 };
  const names = { id: "search", type: "search", placeholder: label, "aria-label": label };
  const input = h("input", { ...names, ...plain, value, oninput });
  return h("div", { class: "search" }, icon("search"), input);
}

/**
 * On a phone each row becomes a card, and each cell shows its column's name.
 * @param {string} name
 * @param {string[]} columns
 * @param {{ key: string, cells: import("./dom.js").Child[] }[]} rows
 */
export function table(name, columns, rows) {
  const head = columns.map((column) => h("th", { scope: "col" }, column));
  const body = rows.map(({ key, cells }) => {
    const labelled = cells.map((cell, at) => h("td", { "data-label": columns[at] }, cell));
    return h("tr", { key }, labelled);
  });
  const parts = [h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)];
  return h("table", { class: `list ${name.toLowerCase()}`, "aria-label": name }, parts);
}
