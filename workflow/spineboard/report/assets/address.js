// The address says all that the page shows: a search, and a section or an open panel.
// For example #search=nid001&file=night/run7, or #id=q10ba48f10.

const here = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

// The search stays, unless the view names another.
function address(view) {
  const parts = Object.entries({ search: here().search, ...view }).filter(([, value]) => known(value));
  return `#${new URLSearchParams(parts)}`.replaceAll("%2F", "/").replaceAll("%3A", ":");
}

const anchor = (name, view, ...content) => el(name, { href: address(view) }, content);
const link = (text, view) => anchor("a", view, text);

// Gives each item a view whose key outlasts this report, and returns the items by their keys.
function addressed(kind, items, keyOf) {
  const byKey = new Map();
  for (const item of items) {
    // A file's name need not be UTF-8, and one input may have been run to several outputs.
    const start = keyOf(item).toWellFormed();
    let key = start;
    for (let copy = 2; byKey.has(key); copy++) key = `${start}~${copy}`;
    item.view = { [kind]: key };
    byKey.set(key, item);
  }
  return byKey;
}
