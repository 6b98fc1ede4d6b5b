// Keyboard and pointer handling for tiles. A group of tiles is one tab stop, and arrow keys move within it.

/** Replace the children of `group` by `tiles`, with a roving tabindex. Return `group`. */
function fillTileGroup(group, tiles) {
  const setTabStop = (target) => tiles.forEach((tile) => (tile.tabIndex = tile === target ? 0 : -1));
  group.replaceChildren(...tiles);
  setTabStop(tiles[0]);
  tiles.forEach((tile, index) => {
    tile.onfocus = () => {
      setTabStop(tile);
      // Not after a mouse press, where scrolling would move the tile away before the release.
      if (tile.matches(":focus-visible")) tile.scrollIntoView({ block: "nearest", inline: "nearest" });
    };
    const actions = {
      ArrowLeft: () => tiles[index - 1]?.focus(),
      ArrowRight: () => tiles[index + 1]?.focus(),
      ArrowUp: () => findVerticalNeighbor(tile, -1)?.focus(),
      ArrowDown: () => findVerticalNeighbor(tile, 1)?.focus(),
      Home: () => tiles[0].focus(),
      End: () => tiles.at(-1).focus(),
    };
    tile.onkeydown = (event) => dispatchKey(actions, event);
  });
  return group;
}

/** Return the next tile of the section in the same column: above for `direction` -1, below for 1. */
function findVerticalNeighbor(tile, direction) {
  const getLeft = (node) => node.getBoundingClientRect().left;
  const tiles = [...tile.closest("section").querySelectorAll(".tile")];
  const column = tiles.filter((other) => Math.abs(getLeft(other) - getLeft(tile)) < 1);
  return column[column.indexOf(tile) + direction];
}

function focusTileGroup(group) {
  (group.querySelector('.tile[tabindex="0"]') ?? group).focus();
}

/** Return a function that moves the focus to the same position after the rows of `container` are replaced. */
function saveTileFocus(container) {
  const getRows = () => [...container.querySelectorAll(".tile-row")];
  const focused = document.activeElement;
  const rowIndex = getRows().indexOf(focused.parentElement);
  if (rowIndex < 0) return () => {};
  const columnIndex = [...focused.parentElement.children].indexOf(focused);
  return () => {
    const row = getRows()[rowIndex];
    (row.children[columnIndex] ?? row.lastElementChild ?? getElement("query")).focus();
  };
}

/**
 * Discard the rest of a double click that starts on an element matching `selector`. The first click scrolls or
 * replaces the content, so the second would reach another element.
 */
function ignoreRepeatedClicks(selector) {
  let isGuarded = false;
  for (const type of ["mousedown", "mouseup", "click", "dblclick"]) {
    const listener = (event) => {
      if (type === "mousedown" && event.detail === 1) isGuarded = event.target.closest(selector) !== null;
      if (!isGuarded || event.detail < 2) return;
      event.preventDefault();
      event.stopImmediatePropagation();
    };
    addEventListener(type, listener, { capture: true });
  }
}
