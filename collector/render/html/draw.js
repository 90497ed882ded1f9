for (const data of document.querySelectorAll("script.plot")) {
  const figure = JSON.parse(data.textContent);
  const config = {responsive: true, displayModeBar: false};
  Plotly.newPlot(data.previousElementSibling, figure.data, figure.layout, config);
}
