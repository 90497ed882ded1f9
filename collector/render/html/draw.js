const NARROW_WIDTH = 600;
// The grey of plots.py, which marks what is unknown.
const GAP_GREY = "#d9d9d9";

// Return a figure's layout in the colours of the page, and with little margin on a narrow screen.
function adapted(layout, width) {
  const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
  const axis = {gridcolor: colour("--line"), zerolinecolor: colour("--faint")};
  const result = structuredClone(layout);
  result.paper_bgcolor = colour("--page");
  result.plot_bgcolor = colour(layout.plot_bgcolor === GAP_GREY ? "--gap" : "--page");
  result.font.color = colour("--text");
  result.xaxis = {...axis, ...result.xaxis};
  result.yaxis = {...axis, ...result.yaxis};
  for (const shape of result.shapes ?? []) shape.fillcolor = colour("--gap");
  if (width < NARROW_WIDTH) {
    result.margin = {...result.margin, l: 40, r: 8};
    result.yaxis.automargin = true;
    result.legend = {...result.legend, x: 0, xanchor: "left", y: 0, yref: "container", yanchor: "bottom"};
    result.height += 40;
    result.dragmode = false;  // so that a finger on a plot scrolls the page
  }
  return result;
}

function drawAll(fixedWidth) {
  for (const data of document.querySelectorAll("script.plot")) {
    const figure = JSON.parse(data.textContent), place = data.previousElementSibling;
    const layout = adapted(figure.layout, fixedWidth ?? place.clientWidth);
    place.style.height = `${layout.height}px`;
    Plotly.newPlot(place, figure.data, {...layout, width: fixedWidth}, {responsive: true, displayModeBar: false});
  }
}

drawAll();
matchMedia("screen and (prefers-color-scheme: dark)").addEventListener("change", () => drawAll(matchMedia("print").matches ? PAPER_WIDTH : undefined));
// A plot has a fixed size, and the browser does not wait for Plotly to follow the width of the paper.
const PAPER_WIDTH = 700;
for (const [event, layout] of [["beforeprint", {width: PAPER_WIDTH}], ["afterprint", {width: null, autosize: true}]]) {
  addEventListener(event, () => document.querySelectorAll(".js-plotly-plot").forEach((plot) => Plotly.relayout(plot, layout)));
}
