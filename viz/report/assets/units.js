// Quantities as the rest of the product writes them.

function inBestUnit(value, base, units, figures = 4) {
  let power = 0;
  while (power < units.length - 1 && Number(value.toPrecision(figures)) >= base ** (power + 1)) power++;
  // A tie rounds to even, as it does in the tables that Python wrote.
  const style = { maximumSignificantDigits: figures, roundingMode: "halfEven", useGrouping: false };
  return `${(value / base ** power).toLocaleString("en", style)} ${units[power]}`;
}

function formatSize(bytes) {
  return inBestUnit(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]);
}

function formatRate(rate) {
  return Number.isFinite(rate) ? inBestUnit(rate, 1000, ["B/s", "kB/s", "MB/s", "GB/s", "TB/s"]) : "unlimited";
}

function formatSeconds(seconds, figures = 4) {
  return seconds ? inBestUnit(seconds * 1e12, 1000, ["ps", "ns", "us", "ms", "s"], figures) : "0 s";
}

function formatShare(share) {
  return share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`;
}

function formatCount(count) {
  return count.toLocaleString("en");
}
