-- Fault: NaN hides from, or poisons, the min/max of a float column.
-- A reader must find: no bounds for a chunk with a NaN, and 300 NaNs in mixed.
SELECT i AS id,
  CASE WHEN i % 100 = 37 THEN CAST('NaN' AS DOUBLE) ELSE CAST(i % 1000 - 500 AS DOUBLE) END AS mixed,
  CASE WHEN i < 21000 THEN CAST('NaN' AS FLOAT) ELSE CAST(i % 1000 - 500 AS FLOAT) END AS nan_first,
  CASE WHEN i % 2 = 0 THEN CAST('NaN' AS DOUBLE) END AS only_nan,
  CAST(CASE i % 3 WHEN 0 THEN 'inf' WHEN 1 THEN '-inf' ELSE 'NaN' END AS FLOAT) AS with_inf
FROM (SELECT j * 7919 % 30000 AS i FROM range(30000) AS g(j))
ORDER BY id;
