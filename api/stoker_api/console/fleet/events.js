// What has happened to workers, newest first.

import { badge, h, syncRows, table } from "../dom.js";
import * as words from "../words.js";

/** Returns the element, and a function that brings it up to date. */
export function eventsTable() {
  const events = table("events", "Worker", "Event", "Time");
  const section = h("div", {}, h("h2", {}, "Recent events"), events);
  const cells = ({ worker, event, detail, at }) => [
    [worker],
    [event, () => [badge(event), detail && h("small", {}, detail)]],
    [words.moment(at)],
  ];

  function update(listed) {
    section.hidden = !listed.length;
    const rows = listed.map((one) => ({ id: `${one.at} ${one.worker}`, ...one }));
    syncRows(events.tBodies[0], rows, cells);
  }
  return [section, update];
}
