// Draws each `.chart` with plotly, from the data in its attribute. Uses `formatTime` and `localIso` from page.js.
"use strict";

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
// plotly reads some HTML tags in text, and names are the user's.
const plain = (text) => text.slice(0, 60).replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/%/g, "&#37;");
const HATCHES = { success: "", failure: "/", lost: "x", stopped: "-", running: "." };
const SYMBOLS = { success: "circle", failure: "x", lost: "diamond", stopped: "square" };
const DASHES = ["solid", "dash", "dot", "dashdot"];
const timesOf = (runs) => runs.map((run) => localIso(new Date(run.began_at)));
const idsOf = (runs) => runs.map((run) => run.run_id);

function unitFor(milliseconds) {
  const most = Math.max(...milliseconds);
  const [name, size] = [["h", 3.6e6], ["min", 6e4], ["s", 1e3]].find(([, size]) => most >= 3 * size) ?? ["ms", 1];
  return { size, axis: { ticksuffix: ` ${name}`, hoverformat: ",.1f" } };
}

const KINDS = {
  outcomes({ series, since, until, shares }) {
    const dayOf = (time) => localIso(new Date(time)).slice(0, 10);
    const traces = Object.entries(series).filter(([, points]) => points.length).map(([status, points]) => {
      const days = Map.groupBy(points, ([time]) => dayOf(time));
      return {
        type: "bar", name: status, x: [...days.keys()], width: 0.7 * 864e5,
        y: [...days.values()].map((day) => day.reduce((sum, [, runs]) => sum + runs, 0)),
        marker: {
          color: colour(status === "success" ? "success-bar" : status),
          pattern: { shape: HATCHES[status], fillmode: "overlay", fgcolor: colour("panel"), size: 5, solidity: 0.25 },
        },
      };
    });
    const edge = (time, days) => new Date(Date.parse(dayOf(time)) + days * 864e5).toISOString().slice(0, 19);
    // What went wrong sits on the axis, where it is easiest to compare.
    traces.push(...traces.splice(0, traces[0]?.name === "success" ? 1 : 0));
    return {
      traces, barnorm: shares ? "percent" : "",
      xaxis: { type: "date", range: [edge(since, 0.5), edge(until, 0.5)], tickformat: "%b %-d" },
      yaxis: shares ? { ticksuffix: "%", hoverformat: ".0f" } : { tickformat: ",~r" },
    };
  },

  trend({ runs, levels }) {
    const unit = unitFor(runs.map((run) => run.duration_ms));
    const points = (some) => ({ x: timesOf(some), y: some.map((run) => run.duration_ms / unit.size) });
    const guides = Object.entries(levels).filter(([, value]) => value !== null).map(([name, value], index) => ({
      name, mode: "lines", hoverinfo: "skip", line: { color: colour("muted"), width: 1, dash: DASHES[index + 1] },
      x: timesOf([runs[0], runs.at(-1)]), y: [value / unit.size, value / unit.size],
    }));
    const markers = [...Map.groupBy(runs, (run) => run.status)].map(([status, some]) => ({
      ...points(some), name: status, customdata: idsOf(some), mode: status === "success" ? "lines+markers" : "markers",
      line: { color: colour("success-bar"), width: 1.5 },
      marker: { color: colour(status), symbol: SYMBOLS[status], size: status === "success" ? 5 : 9 },
    }));
    return { traces: [...markers, ...guides], yaxis: unit.axis };
  },

  // Runs stand side by side, however unevenly they were spaced in time.
  times({ runs, series }) {
    const unit = unitFor(series.flatMap(([, values]) => values));
    const totals = series.map(([, values]) => values.reduce((sum, value) => sum + value, 0));
    const whole = totals.reduce((sum, total) => sum + total, 0) || 1;
    const every = Math.ceil(runs.length / (innerWidth < 700 ? 2 : 3));
    const ticks = runs.map((_, index) => index).filter((index) => index % every === Math.floor(every / 2));
    return {
      traces: series.map(([name, values], index) => ({
        type: "bar", name: `${plain(name)} ${Math.round(100 * totals[index] / whole)}%`, customdata: idsOf(runs),
        y: values.map((value) => value && value / unit.size),
        hovertemplate: `${plain(name)}: %{y}<extra></extra>`,
      })),
      xaxis: {
        tickvals: ticks, showspikes: false,
        labelalias: Object.fromEntries(runs.map((run, index) => [index, formatTime(new Date(run.began_at), "minute")])),
      },
      yaxis: unit.axis,
    };
  },

  volumes({ runs, series }) {
    return {
      traces: series.map(([name, values], index) => ({
        name: plain(name), x: timesOf(runs), y: values, customdata: idsOf(runs), mode: "lines+markers",
        line: { width: 1.5, dash: DASHES[index % DASHES.length] }, marker: { size: 4 },
      })),
      yaxis: { hoverformat: ",d" },
    };
  },
};

async function draw(element) {
  const data = JSON.parse(element.dataset.chart);
  const { traces, xaxis, yaxis, ...rest } = KINDS[data.kind](data);
  const axis = { fixedrange: true, automargin: true, gridcolor: colour("line"), zerolinecolor: colour("edge") };
  await Plotly.newPlot(element, traces, {
    paper_bgcolor: "transparent", plot_bgcolor: "transparent", colorway: colour("series").split(" "),
    font: { family: getComputedStyle(document.body).fontFamily, size: 11.5, color: colour("muted") },
    margin: { l: 8, r: 12, t: 4, b: 4 }, barmode: "stack", barcornerradius: 2, hovermode: "x unified", dragmode: false,
    hoverlabel: { bgcolor: colour("panel"), bordercolor: colour("edge"), font: { color: colour("ink") } },
    showlegend: true, legend: { orientation: "h", traceorder: "normal", x: 0, y: 1.02, yanchor: "bottom" },
    xaxis: { ...axis, showgrid: false, zeroline: false, tickangle: 0, ticklabelstandoff: 6, ...xaxis },
    yaxis: { ...axis, rangemode: "tozero", nticks: 5, ticklabelstandoff: 6, ...yaxis },
    ...rest,
  }, { displayModeBar: false, responsive: true, showTips: false });
  element.on("plotly_click", ({ points: [point] }) => {
    if (point.customdata) location.href = `/runs/${encodeURIComponent(point.customdata)}`;
  });
}

// plotly is large, so it is fetched only once a page has something to chart, and never holds the page up.
let plotly;
const drawn = new Set();

function drawNew() {
  for (const element of drawn) {
    if (!element.isConnected && drawn.delete(element)) plotly.then(() => Plotly.purge(element));
  }
  for (const element of document.querySelectorAll(".chart")) {
    if (drawn.has(element)) continue;
    drawn.add(element);
    plotly ??= new Promise((onload) => {
      const src = document.querySelector("meta[name=charts]").content;
      document.head.append(Object.assign(document.createElement("script"), { src, onload }));
    });
    plotly.then(() => draw(element));
  }
}

drawNew();
document.addEventListener("updated", drawNew);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plotly?.then(() => drawn.forEach(draw)));
