// Says when the open page is no longer current.

const banner = document.getElementById("offline");
let [silentSince, socketIsDown] = [null, false];

function draw() {
  const text = silentSince
    ? `Stoker has not answered since ${silentSince.toLocaleTimeString()}. This page is out of date. Reconnecting…`
    : "Live updates are not getting through, so this page updates more slowly. Reconnecting…";
  // A screen reader would repeat it on each change.
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = !silentSince && !socketIsDown;
  document.body.classList.toggle("stale", Boolean(silentSince));
}

/** `since` is the time of the last answer, or null while answers come. */
export function showSilence(since) {
  silentSince = since;
  draw();
}

export function showSocketDown(isDown) {
  socketIsDown = isDown;
  draw();
}
