// What the page knows, and the events by which its parts hear of a change.
//
// An image is its number in the collection. A label is {name, chosen, …}, and its name is "" for "not sure".
// Where labels are tags, each tag is a class, and the name of a label or a guess is as `joinTags` writes it.

export const STEADY_MILLISECONDS = 700;
export const KEYS = [..."1234567890"];
const TYPICAL = 90; // percent of confidence

export const store = {
  project: null,
  classes: [], // their names, the oldest first
  details: new Map(), // of each class by its name: {id, key, value}, which it keeps for good
  labels: new Map(),
  unsaved: new Set(), // images whose label is not on the disk yet
  answers: null, // of the latest refit. Its set of `unknown` images follows a moment later.
  refitting: false,
};

export const NO_TAGS = "none";
export const hasTags = () => store.project.task === "tags";
/** The wording for classes or for tags. */
export const worded = (ofClasses, ofTags) => (hasTags() ? ofTags : ofClasses);
export const joinTags = (names) => [...new Set(names)].sort().join(";") || NO_TAGS;
/** The classes that a label or a guess names: its tags, or else itself. */
export const namesIn = (name) => (!name ? [] : !hasTags() ? [name] : name === NO_TAGS ? [] : name.split(";"));

/** The brush's strokes or the clicks, each {id, image, label, points, mark}, and the ids of the unsaved ones. */
export const marks = { strokes: [], unsaved: new Set() };

const events = new EventTarget();
export const emit = (name, detail) => events.dispatchEvent(new CustomEvent(name, { detail }));
/** Show a toast if the job fails. */
export const told = (job) => job.catch((failure) => emit("toast", failure.message));

export function on(names, listener) {
  for (const name of names.split(" ")) events.addEventListener(name, (event) => listener(event.detail));
}

let replaced = []; // the answers that were on the screen a moment ago, each with its suspects
let suspects = new Map();

export function setAnswers(answers) {
  const earlier = { answers: store.answers, suspects };
  replaced.push(earlier);
  setTimeout(() => {
    replaced = replaced.filter((each) => each !== earlier);
    if (allSteady()) emit("steady");
  }, STEADY_MILLISECONDS);
  if (answers && hasTags()) answers.classes = answers.classes.map((name) => joinTags(namesIn(name)));
  store.answers = answers;
  suspects = new Map(answers?.suspects);
  emit("answers");
}

/** The class that an image is taken for: undefined with no classifier, and null for none of the classes. */
export function guessOf(image, answers = store.answers) {
  if (!answers) return undefined;
  return answers.unknown.has(image) ? null : answers.classes[answers.guesses[image]];
}

/** The class that accepting would give: the guess, or for a label that looks wrong, what it looks like. */
export function proposalOf(image, from = { answers: store.answers, suspects }) {
  const label = store.labels.get(image);
  if (label?.confirmed) return null;
  const name = label ? from.answers?.classes[from.suspects.get(image)] : guessOf(image, from.answers);
  return name && name !== label?.name && namesIn(name).every((each) => store.details.has(each)) ? name : null;
}

/** A proposal that has only just appeared or changed may not have been seen. */
export const isSteady = (image) => replaced.every((earlier) => proposalOf(image, earlier) === proposalOf(image));
export const allSteady = () => replaced.length === 0;

export const confidenceOf = (image) => store.answers.confidence[image] / 100;
export const runnerUpOf = (image) => store.answers.classes[store.answers.runner_up?.[image]];

/** A class's value in masks, from which its colour follows. */
export const valueOf = (name) => store.details.get(name)?.value ?? 0;
export const hueOf = (name) => (255 + 137.5 * valueOf(name)) % 360;

export const keyOf = (name) => store.details.get(name)?.key ?? "";
export const classWithKey = (digit) => store.classes.find((name) => keyOf(name) === String(digit));
export const freeKeys = () => KEYS.filter((digit) => !classWithKey(digit));
export const freeKey = () => freeKeys()[0] ?? "";

/** Those that have a key, and then the others by the alphabet. */
export const listedClasses = () => [
  ...KEYS.map(classWithKey).filter(Boolean),
  ...store.classes.filter((name) => !keyOf(name)).sort(new Intl.Collator().compare),
];

/** For each class: how many images have it as a label and as a guess, and a few `examples`, typical ones if it has any. */
export function tally(examples) {
  const classes = new Map(store.classes.map((name) => [name, { labelled: 0, guessed: 0, examples: [] }]));
  const untypical = [];
  const countsOf = (name) => namesIn(name).flatMap((each) => classes.get(each) ?? []);
  for (const [image, { name }] of store.labels) {
    for (const counts of countsOf(name)) {
      counts.labelled++;
      if (counts.examples.length >= examples) continue;
      if (guessOf(image) === name && confidenceOf(image) >= TYPICAL) counts.examples.push(image);
      else untypical.push([image, counts]);
    }
  }
  if (store.answers) untypical.sort(([a], [b]) => confidenceOf(b) - confidenceOf(a));
  for (const [image, counts] of untypical) if (counts.examples.length < examples) counts.examples.push(image);
  const { classes: names = [], guesses, unknown } = store.answers ?? {};
  const guessed = new Uint32Array(names.length);
  for (let image = 0; guesses && image < store.project.count; image++) if (!unknown.has(image) && !store.labels.has(image)) guessed[guesses[image]]++;
  names.forEach((name, at) => countsOf(name).forEach((counts) => (counts.guessed += guessed[at])));
  return classes;
}
