for (const data of document.querySelectorAll("script.plot")) {
  const figure = JSON.parse(data.textContent);
  const config = {responsive: true, displayModeBar: false};
  Plotly.newPlot(data.previousElementSibling, figure.data, figure.layout, config);
}
// A plot has a fixed size, and the browser does not wait for Plotly to follow the width of the paper.
const PAPER_WIDTH = 700;
for (const [event, layout] of [["beforeprint", {width: PAPER_WIDTH}], ["afterprint", {width: null, autosize: true}]]) {
  addEventListener(event, () => document.querySelectorAll(".js-plotly-plot").forEach((plot) => Plotly.relayout(plot, layout)));
}
