// Starts the page's parts, once the server has the images ready.

import { exportedAccuracy, startAccuracy } from "./accuracy.js";
import { startDisplay } from "./display.js";
import { byId } from "./dom.js";
import { exportClassifier } from "./export.js";
import { startFilter } from "./filter.js";
import { startFooter } from "./footer.js";
import { startGrid } from "./grid.js";
import { startKeys } from "./keys.js";
import { startPalette } from "./palette.js";
import { startPointer } from "./pointer.js";
import { startLeftOut } from "./selection.js";
import { startStatus } from "./status.js";
import { store } from "./store.js";
import { startSync } from "./sync.js";
import { startToolbar } from "./toolbar.js";
import { startViewer } from "./viewer.js";
import { waitForProject } from "./waiting.js";
import { focusPanel, startWorkspace, toggleLarge } from "./workspace.js";

store.project = await waitForProject();
await Promise.all([startDisplay(focusPanel), startFilter(focusPanel)]);
byId("app").hidden = false;
startStatus();
startToolbar();
startGrid();
startPointer(toggleLarge);
startViewer();
startAccuracy();
startPalette();
startFooter();
byId("export-button").onclick = () => {
  const box = exportClassifier(exportedAccuracy);
  box.addEventListener("close", focusPanel); // or Enter would export again
};
startKeys();
await startSync();
startLeftOut();
await startWorkspace();
