-- Fault: partition values are escaped twice or not at all, or NULL shares a directory with another value. Copy with PARTITIONED BY (part).
-- A reader must find: 12 values of part with 500 rows each, read back unchanged, each one directory level deep, with ids descending
-- in each file. NULL and '' are different values, which stock's sink merges.
SELECT CASE i % 12 WHEN 0 THEN NULL WHEN 1 THEN '' WHEN 2 THEN 'in/out' WHEN 3 THEN 'in%2Fout' WHEN 4 THEN 'trailing/'
    WHEN 5 THEN 'k = v' WHEN 6 THEN 'two words' WHEN 7 THEN '50%' WHEN 8 THEN 'Z' || chr(252) || 'rich' WHEN 9 THEN '08:30+01?#'
    WHEN 10 THEN '{a*b}' ELSE 'plain' END AS part,
  i AS id
FROM (SELECT j * 7919 % 6000 AS i FROM range(6000) AS g(j))
ORDER BY part NULLS FIRST, id DESC;
