// Every piece of visible text, in HTML or SVG, that is clipped, too small to read, a number split in two, or lies on another.
() => {
  const faults = [], boxes = [], SLACK = 1, SMALLEST_PX = 6;
  const width = document.documentElement.clientWidth;
  if (document.documentElement.scrollWidth > width) faults.push("clipped: the page scrolls sideways");

  const frames = (element) => {
    const found = [{ left: 0, right: width, top: -Infinity, bottom: Infinity }];
    for (let parent = element; parent; parent = parent.parentElement) {
      const style = getComputedStyle(parent);
      if (style.overflow !== "visible" || style.display === "table-cell" || parent.matches("svg, figure"))
        found.push(parent.getBoundingClientRect());
    }
    return found;
  };

  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let node; (node = walker.nextNode()); ) {
    const element = node.parentElement, text = node.data.trim().slice(0, 50);
    if (!text || element.matches("style") || !element.checkVisibility()) continue;
    const drawn = element.closest("svg text"), matrix = drawn?.getScreenCTM();
    const size = parseFloat(getComputedStyle(element).fontSize) * (drawn ? Math.hypot(matrix.a, matrix.b) : 1);
    if (size < SMALLEST_PX) faults.push(`tiny: "${text}" is ${size.toFixed(1)}px`);
    const range = document.createRange();
    range.selectNodeContents(node);
    if (/^[\d,.%]+$/.test(text) && range.getClientRects().length > 1 && !drawn) faults.push(`broken: "${text}"`);
    for (const rect of drawn ? [drawn.getBoundingClientRect()] : range.getClientRects()) {
      // A line's box is taller than its letters, so close lines touch without harm.
      const turned = drawn && Math.abs(matrix.b) > Math.abs(matrix.a);
      const [dx, dy] = turned ? [0.15 * size, 0] : [0, 0.15 * size];
      const box = { left: rect.left + dx, right: rect.right - dx, top: rect.top + dy, bottom: rect.bottom - dy };
      const leaves = (frame) =>
        Math.max(frame.left - box.left, box.right - frame.right, frame.top - box.top, box.bottom - frame.bottom) > SLACK;
      if (frames(element).some(leaves)) faults.push(`clipped: "${text}"`);
      boxes.push({ ...box, text, owner: drawn ?? node });
    }
  }
  for (const picture of document.querySelectorAll("svg"))
    if (picture.checkVisibility()) {
      const { left, right, top, bottom } = picture.getBoundingClientRect();
      boxes.push({ left, right, top, bottom, text: "a picture", owner: picture, picture });
    }

  boxes.sort((a, b) => a.top - b.top);
  boxes.forEach((a, i) => {
    for (let j = i + 1, b; (b = boxes[j]) && b.top < a.bottom - SLACK; j++) {
      const related = a.owner === b.owner || a.picture?.contains(b.owner) || b.picture?.contains(a.owner);
      if (!related && Math.min(a.right, b.right) - Math.max(a.left, b.left) > SLACK)
        faults.push(`overlap: "${a.text}" and "${b.text}"`);
    }
  });
  return faults;
}
