-- Has a migration of this database ever begun?
SELECT 1 FROM system.tables WHERE database = {name:String} AND name = 'migrations'
