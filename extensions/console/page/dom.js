/**
 * Describes elements, and brings the document into line with a description. Only what differs is
 * touched, so an update leaves focus, selection and scroll alone. A string is only ever text.
 */

import { pieces, visible } from "./text.js";

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Props */
/** @typedef {{ tag: string, props: Props, children: (Spec | string)[] }} Spec */
/** @typedef {Spec | string | null | undefined | false} Item */
/** @typedef {Item | Item[]} Child */

const SVG = "http://www.w3.org/2000/svg";

/** @type {WeakMap<Node, string>} */
const keys = new WeakMap();

/**
 * `key` identifies an element among its siblings, `on...` is a handler, and the rest are attributes.
 * @param {string} tag
 * @param {Props} props
 * @param {...Child} children
 * @returns {Spec}
 */
export function h(tag, props = {}, ...children) {
  return { tag, props, children: children.flat().flatMap(expand) };
}

/**
 * Makes these the children of `parent`.
 * @param {Element} parent
 * @param {...Child} children
 */
export function draw(parent, ...children) {
  update(parent, children.flat().flatMap(expand));
}

/** @param {string} id */
export function element(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/**
 * @param {Item} child
 * @returns {(Spec | string)[]}
 */
function expand(child) {
  if (!child) return [];
  if (typeof child !== "string") return [child];
  return pieces(child).map(({ text, isEscape }) =>
    isEscape ? { tag: "mark", props: { class: "escape" }, children: [text] } : text,
  );
}

/**
 * @param {Element} parent
 * @param {(Spec | string)[]} specs
 */
function update(parent, specs) {
  const unused = new Map([...parent.childNodes].map((node) => [keys.get(node), node]));
  /** @type {Map<string, number>} */
  const seen = new Map();
  const nodes = specs.map((spec) => {
    const kind = kindOf(spec);
    const count = (seen.get(kind) ?? 0) + 1;
    seen.set(kind, count);
    const key = `${kind} ${count}`;
    const node = unused.get(key) ?? create(parent, spec);
    unused.delete(key);
    keys.set(node, key);
    fill(node, spec);
    return node;
  });
  for (const node of unused.values()) node.remove();
  arrange(parent, nodes);
}

/** @param {Spec | string} spec */
function kindOf(spec) {
  if (typeof spec === "string") return "#text";
  const { key, class: names } = spec.props;
  return `${spec.tag} ${String(key ?? String(names).split(" ")[0])}`;
}

/**
 * @param {Element} parent
 * @param {Spec | string} spec
 * @returns {ChildNode}
 */
function create(parent, spec) {
  if (typeof spec === "string") return document.createTextNode("");
  const isSvg = spec.tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, spec.tag) : document.createElement(spec.tag);
}

/**
 * @param {Node} node
 * @param {Spec | string} spec
 */
function fill(node, spec) {
  if (typeof spec === "string") {
    if (node.nodeValue !== spec) node.nodeValue = spec;
    return;
  }
  const target = /** @type {Element} */ (node);
  for (const name of target.getAttributeNames()) {
    if (!(name in spec.props)) target.removeAttribute(name);
  }
  for (const [name, value] of Object.entries(spec.props)) {
    if (name !== "key") set(target, name, value);
  }
  update(target, spec.children);
}

/**
 * @param {Element} target
 * @param {string} name
 * @param {Props[string]} value
 */
function set(target, name, value) {
  if (typeof value === "function" || name === "value") {
    if (Reflect.get(target, name) !== value) Reflect.set(target, name, value);
  } else if (value === null || value === undefined || value === false) {
    target.removeAttribute(name);
  } else {
    const text = visible(String(value));
    if (target.getAttribute(name) !== text) target.setAttribute(name, text);
  }
}

/**
 * A node that is moved loses its focus and selection, so the others are moved around such a one.
 * @param {Element} parent
 * @param {ChildNode[]} nodes
 */
function arrange(parent, nodes) {
  let next = parent.firstChild;
  for (const node of nodes) {
    while (next && next !== node && isInUse(node)) {
      const passed = next;
      next = passed.nextSibling;
      parent.append(passed);
    }
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Node} node */
function isInUse(node) {
  return node.contains(document.activeElement) || node.contains(getSelection()?.anchorNode ?? null);
}
