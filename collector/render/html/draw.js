const NARROW_WIDTH = 600;
// A plot has a fixed size, and the browser does not wait for Plotly to follow the width of the paper.
const PAPER_WIDTH = 700;
// The grey of plots.py, which marks what is unknown.
const GAP_GREY = "#d9d9d9";

// The colours of plots.py that are too dark for a line on a dark page, and the page's own in their place.
const LINE_COLOURS = {"#2166ac": "--accent", "#586675": "--faint"};

function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(name).trim();
}

// Return a figure's layout in the colours of the page, and with little margin on a narrow screen.
function adapted(layout, width) {
  const axis = {gridcolor: colour("--line"), zerolinecolor: colour("--faint")};
  const result = structuredClone(layout);
  result.paper_bgcolor = colour("--page");
  result.plot_bgcolor = colour(layout.plot_bgcolor === GAP_GREY ? "--gap" : "--page");
  result.font.color = colour("--text");
  result.xaxis = {...axis, ...result.xaxis};
  result.yaxis = {...axis, ...result.yaxis};
  for (const shape of result.shapes ?? []) shape.fillcolor = colour("--gap");
  if (width < NARROW_WIDTH) {
    result.margin = {...result.margin, l: 40, r: 8, b: 72};
    result.yaxis.automargin = true;
    result.legend = {...result.legend, x: 0, xanchor: "left", y: 0, yref: "container", yanchor: "bottom"};
    result.height += 40;
    result.dragmode = false;  // so that a finger on a plot scrolls the page
  }
  return result;
}

function drawAll(isOnPaper) {
  for (const data of document.querySelectorAll("script.plot")) {
    const figure = JSON.parse(data.textContent), place = data.previousElementSibling;
    const layout = adapted(figure.layout, isOnPaper ? PAPER_WIDTH : place.clientWidth);
    if (isOnPaper) layout.width = PAPER_WIDTH;
    for (const {line} of figure.data) {
      if (line?.color in LINE_COLOURS) line.color = colour(LINE_COLOURS[line.color]);
    }
    place.style.height = `${layout.height}px`;
    layout.uirevision = true;  // keeps the reader's zoom
    Plotly.react(place, figure.data, layout, {responsive: true, displayModeBar: false});
  }
}

// Paper is white, also if the screen is dark.
function setOnPaper(isOnPaper) {
  document.documentElement.classList.toggle("paper", isOnPaper);
  drawAll(isOnPaper);
}

drawAll(false);
addEventListener("beforeprint", () => setOnPaper(true));
addEventListener("afterprint", () => setOnPaper(false));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawAll(document.documentElement.matches(".paper")));
