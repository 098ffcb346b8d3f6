// Numbers, dates, answers and the daemon's terms, as the page says them.

const TERMS = [
  [/held-out tasks/g, "test examples"],
  [/verified answer/g, "example"],
  [/`expected` is no valid \w+ answer/g, "that answer does not fit"],
  [/`expected`/g, "the answer"],
  [/\ba cycle of (\S+) is under way.*/g, "$1 is training, and only one agent can at a time"],
  [/ with --(input|expected|encoding)/g, " under “How to read it”"],
  [/ \(--subject[^)]*\)/g, ""],
];

export function plain(message) {
  const text = TERMS.reduce((said, [term, words]) => said.replace(term, words), message);
  return text.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase());
}

export const percent = (share) => `${Math.round(100 * share)}%`;
export const count = (n, thing, things = `${thing}s`) => `${n.toLocaleString()} ${n === 1 ? thing : things}`;
export const when = (seconds) =>
  new Date(1000 * seconds).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export const spelt = (answer) => (typeof answer === "string" ? answer : JSON.stringify(answer));
export const isCall = (answer) =>
  typeof answer?.name === "string" && answer.arguments instanceof Object && Object.keys(answer).length === 2;

// For reading, where a call in JSON would be mostly punctuation.
export function worded(answer) {
  if (Array.isArray(answer) && answer.length && answer.every(isCall)) return answer.map(worded).join("\n");
  if (!isCall(answer)) return spelt(answer);
  const given = Object.entries(answer.arguments).map(([name, value]) => `${name}: ${spelt(value)}`);
  return `${answer.name}(${given.join(", ")})`;
}

// JSON.parse, but an integer too long for a double keeps its digits.
export const parsed = (text) =>
  JSON.parse(text, (_, value, { source = "" } = {}) => (/^-?\d{16,}$/.test(source) ? JSON.rawJSON(source) : value));
