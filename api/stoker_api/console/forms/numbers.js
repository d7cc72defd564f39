// JavaScript rounds a whole number beyond 2^53, and a seed may be one. These keep its digits for `JSON.stringify`.

function keepDigits(_, value, context) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return isRounded && context ? JSON.rawJSON(context.source) : value;
}

export const parseJson = (text) => JSON.parse(text, keepDigits);

/** A number field also takes forms that JSON does not, such as `.5`. */
export const parseNumber = (text) => (/^-?[1-9]\d*$/.test(text) ? parseJson(text) : Number(text));
