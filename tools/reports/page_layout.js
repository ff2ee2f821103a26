// Places boxes in rows so that edges point down. A box has `sources` and `targets`, which are sets of boxes.

const BOX = { width: 200, height: 56, gapX: 24, gapY: 34 };
const WIDEST_ROW = 12;

// Scopes may depend on each other in a cycle, so this is a depth-first order that ignores the edges closing one.
function sourcesFirst(boxes) {
  const order = [], seen = new Set();
  for (const root of boxes) {
    if (seen.has(root)) continue;
    seen.add(root);
    const stack = [[root, root.sources.values()]];
    while (stack.length) {
      const { value: source, done } = stack.at(-1)[1].next();
      if (done) order.push(stack.pop()[0]);
      else if (!seen.has(source)) {
        seen.add(source);
        stack.push([source, source.sources.values()]);
      }
    }
  }
  return order;
}

function intoRows(boxes) {
  const order = sourcesFirst(boxes);
  for (const box of order) {
    box.row = [...box.sources].reduce((row, source) => Math.max(row, (source.row ?? -1) + 1), 0);
  }
  for (const box of order.reverse()) {  // weights and other side branches sit just above their first use
    const below = [...box.targets].filter(target => target.row > box.row);
    if (below.length) box.row = below.reduce((row, target) => Math.min(row, target.row), Infinity) - 1;
  }
  const rows = [];
  for (const box of boxes) (rows[box.row] ??= []).push(box);
  return rows.flatMap(row => Array.from(
    { length: Math.ceil(row.length / WIDEST_ROW) }, (_, i) => row.slice(i * WIDEST_ROW, (i + 1) * WIDEST_ROW)));
}

// Sets each box's `x` and `y`, and returns the size of the whole.
function layOut(boxes) {
  const rows = intoRows(boxes), step = BOX.width + BOX.gapX;
  const width = rows.reduce((most, row) => Math.max(most, row.length), 1) * step + 2 * BOX.gapX + step / 2;
  const centre = row => row.forEach((box, i) => { box.x = (width - row.length * step + BOX.gapX) / 2 + i * step; });
  rows.forEach((row, i) => {
    centre(row);
    for (const box of row) [box.row, box.y] = [i, BOX.gapY / 2 + i * (BOX.height + BOX.gapY)];
  });
  for (const [side, sweep] of [["sources", rows], ["targets", [...rows].reverse()]]) {
    for (const row of sweep) {
      for (const box of row) {
        box.pull = box[side].size ? [...box[side]].reduce((sum, other) => sum + other.x, 0) / box[side].size : box.x;
      }
      centre(row.sort((a, b) => a.pull - b.pull));
    }
  }
  return { width, height: rows.length * (BOX.height + BOX.gapY) };
}

// An edge that skips rows bows outwards, so that it is not hidden behind the boxes between.
function edgePath(from, to) {
  const [x0, y0, x1, y1] = [from.x + BOX.width / 2, from.y + BOX.height, to.x + BOX.width / 2, to.y];
  if (to.row === from.row + 1) return `M${x0},${y0} C${x0},${y0 + 20} ${x1},${y1 - 20} ${x1},${y1}`;
  const side = Math.max(x0, x1) + BOX.width / 2 + BOX.gapX / 2 + Math.min(Math.abs(to.row - from.row) * 3, 40);
  const [top, bottom] = [y0 + BOX.gapY / 2, y1 - BOX.gapY / 2];
  return `M${x0},${y0} Q${x0},${top} ${x0 + 16},${top} H${side - 12} Q${side},${top} ${side},${top + Math.sign(bottom - top) * 12}` +
    ` V${bottom - Math.sign(bottom - top) * 12} Q${side},${bottom} ${side - 12},${bottom} H${x1 + 16} Q${x1},${bottom} ${x1},${y1}`;
}
